"""The multilayer model under NumPyro's NUTS: Bernoulli outcomes, a fixed rank, float64.

Frames are Q factors of normal matrices. The layers' signs are summed out, and the chain starts
with the layers aligned, as NUTS could not swap their dimensions.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro_baseline import centred_frame

from glnem_jax.core import Draws, LayerParameters, Parameters
from glnem_jax.model.langevin.normaliser import log_normaliser_of_squares


def model(y, n, rank):
    layers = len(y)
    raw = numpyro.sample("raw", dist.Normal().expand([layers + 1, n, rank]))
    frames = jax.vmap(centred_frame)(raw)
    b = numpyro.sample("concentration", dist.HalfNormal(10 * n).expand([rank]))
    pulls = b * (frames[0] * frames[1:]).sum(1)
    normaliser = layers * log_normaliser_of_squares(b * b, n - 1)
    numpyro.factor("langevin", jnp.logaddexp(pulls, -pulls).sum() - normaliser)
    scales = numpyro.sample("scales", dist.HalfNormal(np.sqrt(n)).expand([rank]))
    eigenvalues = numpyro.sample("eigenvalues", dist.Normal(0, scales).expand([layers, rank]))
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([layers]))
    i, j = np.tril_indices(n, -1)
    eta = beta[:, None] + ((frames[1:] * eigenvalues[:, None]) @ frames[1:].mT)[:, i, j]
    numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)


def sample(outcome: np.ndarray, start: Parameters, warmup: int, draws: int) -> tuple[Draws, float]:
    """Return one chain, and the seconds that it took after warm-up."""
    _, rank, n = start.vectors.shape
    frames = np.concatenate([start.layers.mean_vectors[None], start.vectors]).swapaxes(1, 2)
    values = {"raw": np.sqrt(n) * frames, "eigenvalues": start.eigenvalues, "beta": start.beta}
    values |= {"concentration": start.layers.concentration[:, 0], "scales": start.layers.scales}
    arguments = outcome[:, *np.tril_indices(n, -1)], n, rank
    with jax.enable_x64(True):
        strategy = init_to_value(values={k: np.asarray(v, float) for k, v in values.items()})
        chain = MCMC(NUTS(model, init_strategy=strategy), num_warmup=warmup, num_samples=draws)
        chain.warmup(jax.random.key(1), *arguments)
        state, started = jax.block_until_ready(chain.post_warmup_state), time.perf_counter()
        chain.run(state.rng_key, *arguments)
        found = {name: np.asarray(x)[None] for name, x in chain.get_samples().items()}
    seconds = time.perf_counter() - started
    layers = LayerParameters(found["scales"], found["concentration"][..., None])
    parameters = Parameters(found["beta"], found["eigenvalues"], None, layers=layers)
    return Draws(parameters, np.zeros((1, draws)), {}), seconds
