import pytest
from results.examples import fit_counts, short_fit


@pytest.fixture(scope="session")
def fitted():
    """A converged fit of `examples.counts`."""
    return fit_counts()


@pytest.fixture(scope="session")
def short():
    """Two chains of 20 draws of the same model."""
    return short_fit()
