"""Special functions in float32 against SciPy's in float64."""

import jax
import numpy as np
from scipy import special, stats

from glnem_jax.model.special import log_ndtr


def test_log_ndtr_and_two_derivatives():
    x = np.r_[np.linspace(-12, 6, 721), -np.geomspace(12, 1e4, 30)].astype("f4").astype(float)
    slope = np.exp(stats.norm.logpdf(x) - special.log_ndtr(x))
    np.testing.assert_allclose(jax.jit(log_ndtr)(x), special.log_ndtr(x), 2e-6)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(log_ndtr)))(x), slope, 2e-6)
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(log_ndtr))))(x[:721])
    np.testing.assert_allclose(curvature, -(slope * (x + slope))[:721], 1e-4)
