import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from glnem_jax.inference import convergence


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-0.7, 0.98), st.integers(50, 400), st.floats(0, 1), st.booleans())
def test_diagnostics_match_arviz(correlation, length, offset, is_discrete):
    noise = np.random.default_rng(length).normal(size=(4, length))
    values = signal.lfilter([1], [1, -correlation], noise) + offset * np.arange(4)[:, None]
    values = np.round(values) if is_discrete else values
    assert convergence.rhat(values) == pytest.approx(float(az.rhat(values)), rel=1e-6)
    assert convergence.bulk_ess(values) == pytest.approx(float(az.ess(values)), rel=0.03)


def test_a_dimension_that_never_varies_has_converged():
    constant = np.full((4, 200), 3.0)
    assert convergence.rhat(constant) == 1
    assert convergence.bulk_ess(constant) == 800
    assert convergence.standard_error(constant) == 0


def test_chains_that_each_sit_at_their_own_dimension_have_not():
    stuck = np.repeat([[3.0], [3.0], [3.0], [4.0]], 200, 1)
    assert convergence.rhat(stuck) == np.inf
    assert convergence.bulk_ess(stuck) < 10
