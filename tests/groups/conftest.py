import warnings

import pytest
from groups.examples import simulate

import glnem_jax as gj


@pytest.fixture(scope="session")
def grouped():
    """The one sampled fit that the quick tests share."""
    options = {"chains": 2, "warmup": 200, "draws": 200, "target_ess": None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return gj.fit_groups(simulate()[0], "site", max_rank=3, seed=0, progress=False, **options)
