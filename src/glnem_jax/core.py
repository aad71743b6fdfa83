"""The pure core: arrays and keys in, arrays out, under `jit`, `vmap` and (densities) `grad`."""

from glnem_jax.inference.chain import iterate
from glnem_jax.inference.gibbs import gibbs_noise, gibbs_step
from glnem_jax.inference.hmc import hmc_noise, hmc_step
from glnem_jax.inference.noise import draw_noise
from glnem_jax.inference.records import Draws
from glnem_jax.inference.sampling import sample
from glnem_jax.model.density import linear_predictor, log_density, log_likelihood, log_prior
from glnem_jax.model.families.grouped_gaussian import GroupedGaussian
from glnem_jax.model.layers.hierarchies import Groups, Longitudinal, Multilayer
from glnem_jax.model.layers.simulation import forecast, simulate_layers
from glnem_jax.model.posterior import condition
from glnem_jax.model.simulation import sample_prior, simulate
from glnem_jax.model.specification import Data, LayerParameters, Model, Parameters
from glnem_jax.model.ssibp import SSIBP
from glnem_jax.model.stiefel import centred_qr
from glnem_jax.model.structures import Bipartite, Directed, Rectangular, Symmetric

__all__ = [
    "SSIBP",
    "Bipartite",
    "Data",
    "Directed",
    "Draws",
    "GroupedGaussian",
    "Groups",
    "LayerParameters",
    "Longitudinal",
    "Model",
    "Multilayer",
    "Parameters",
    "Rectangular",
    "Symmetric",
    "centred_qr",
    "condition",
    "draw_noise",
    "forecast",
    "gibbs_noise",
    "gibbs_step",
    "hmc_noise",
    "hmc_step",
    "iterate",
    "linear_predictor",
    "log_density",
    "log_likelihood",
    "log_prior",
    "sample",
    "sample_prior",
    "simulate",
    "simulate_layers",
]
