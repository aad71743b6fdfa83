import pytest
from studies.examples import RECIPE, TINY, run

from glnem_jax.studies.design import inspect
from glnem_jax.studies.placement import Resources, lay_out
from glnem_jax.studies.programs import compile_programs


@pytest.fixture(scope="session")
def reference():
    """The tiny study, on one device and in one batch."""
    return run(batch_size=100, threads=1)


@pytest.fixture(scope="session")
def blueprint():
    return inspect(TINY)


@pytest.fixture(scope="session")
def programs(blueprint):
    return compile_programs(blueprint, RECIPE, lay_out(Resources(), blueprint, RECIPE, 1))
