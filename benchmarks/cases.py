"""Networks from Loyal and Chen's simulation design."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import glnem_jax as gj


class Design(NamedTuple):
    intercept: float
    strength: float
    """Eigenvalues are near plus or minus this times n."""
    values: dict
    options: dict = {}  # noqa: RUF012


# The first five are published; the rest follow their nearest relative.
DESIGNS = {
    "bernoulli": Design(-1, 1, {}),
    "gaussian": Design(1, 1, {"sigma": 3.0}),
    "poisson": Design(-1, 0.5, {}),
    "negative_binomial": Design(-1, 0.5, {"dispersion": 0.5}),
    "tweedie": Design(-1, 2, {"dispersion": 10.0, "power": 1.6}),
    "binomial": Design(-1, 1, {}, {"trials": 5.0}),
    "tobit": Design(1, 1, {"sigma": 3.0}),
    "zero_inflated_poisson": Design(0, 0.5, {"zero_probability": 0.2}),
    "zero_inflated_negative_binomial": Design(0, 0.5, {"dispersion": 0.5, "zero_probability": 0.2}),
    "gamma": Design(-1, 0.5, {"dispersion": 0.5}),
    "ordinal": Design(0.5, 0.5, {"cutpoints": np.array([0, 0.7, 1.5])}, {"levels": range(4)}),
}


def family_of(name: str) -> gj.families.Family:
    return gj.families.FAMILIES[name](**DESIGNS[name].options)


def simulated(name: str, nodes: int, seed: int = 2027, directed: bool = False) -> pd.DataFrame:
    """Return every pair of a network of true dimension 3: source, target, y, x1 .. x4."""
    random, design = np.random.default_rng([seed, nodes]), DESIGNS[name]

    def frame() -> np.ndarray:
        rows = random.choice([-1, 1], (nodes, 1)) / np.sqrt(3) + random.normal(0, 0.1, (nodes, 3))
        return np.linalg.qr(rows - rows.mean(0))[0]

    u = frame()
    v = frame() if directed else u
    eigenvalues = random.choice([-1, 1], 3) * design.strength * nodes
    eigenvalues = eigenvalues + np.sqrt(nodes) * random.normal(size=3)
    i, j = np.nonzero(1 - np.eye(nodes)) if directed else np.triu_indices(nodes, 1)
    x = random.uniform(-1, 1, (4, len(i)))
    eta = design.intercept + [-0.5, 0.5, 0, 0] @ x + ((u * eigenvalues) @ v.T)[i, j]
    y = jax.jit(family_of(name).sample)(jax.random.key(seed), eta, design.values)
    covariates = {f"x{k + 1}": column for k, column in enumerate(x)}
    return pd.DataFrame({"source": i, "target": j, "y": np.asarray(y, float)} | covariates)
