"""Special functions in float32 against SciPy's in float64."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from glnem_jax.model.special import log_any_event, log_ndtr


def test_log_ndtr_and_two_derivatives():
    x = np.r_[np.linspace(-12, 6, 721), -np.geomspace(12, 1e4, 30)].astype("f4").astype(float)
    slope = np.exp(stats.norm.logpdf(x) - special.log_ndtr(x))
    np.testing.assert_allclose(jax.jit(log_ndtr)(x), special.log_ndtr(x), 2e-6)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(log_ndtr)))(x), slope, 2e-6)
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(log_ndtr))))(x[:721])
    np.testing.assert_allclose(curvature, -(slope * (x + slope))[:721], 1e-4)


@pytest.mark.parametrize(("double", "tolerance"), [(False, 2e-6), (True, 1e-12)])
def test_log_any_event_and_two_derivatives(double, tolerance):
    x = np.linspace(-30, 2, 641).astype("f4").astype(float)
    rate, first = np.exp(x), jax.grad(log_any_event)
    slope = 1 / special.exprel(rate)
    with jax.enable_x64(double):
        value = np.log(-np.expm1(-rate))
        np.testing.assert_allclose(jax.jit(log_any_event)(x), value, tolerance, tolerance)
        np.testing.assert_allclose(jax.jit(jax.vmap(first))(x), slope, tolerance)
        curvature = jax.jit(jax.vmap(jax.grad(first)))(x)
        np.testing.assert_allclose(curvature, slope * (1 - rate - slope), 0, 10 * tolerance)
        assert jax.vmap(first)(np.array([-1e4, 1e4])).tolist() == [1, 0]
