import os
import tempfile
from pathlib import Path

import jax
import pytest


def pytest_configure(config):
    """Let the workers, and the processes that tests start, compile each program once a run."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


@pytest.fixture
def unoptimised():
    """For programs that run once on small arrays, optimising takes longer than all the rest."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real networks, which belong to others and are not in the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("GLNEM_DATA", default))
    if not folder.is_dir():
        pytest.skip("the real networks are absent: set GLNEM_DATA to their folder")
    return folder


@pytest.fixture(autouse=True)
def release_programs(request):
    """Together, the slow tests' programs would use up the memory maps that Linux allows."""
    yield
    if request.node.get_closest_marker("slow"):
        jax.clear_caches()
