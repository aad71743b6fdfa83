"""The arithmetic of DIC, AIC and BIC, given the log likelihoods that they rest on."""

import math

from glnem_jax.model.specification import Model


def count_parameters(model: Model, shape: tuple[int, ...], terms: int, rank: int) -> int:
    """Return the number of parameters on a grid of this shape, with n K + K as Loyal and Chen."""
    sides = model.structure.sides(shape)
    effects = sum(sides) - len(sides) if model.node_effects else 0
    return (sum(sides) + 1) * rank + terms + model.family.size + effects


def point_criteria(best: float, average: float, parameters: int, pairs: int) -> dict[str, float]:
    """Return the criteria from the log likelihood at the posterior mean, and its average."""
    p_dic = 2 * (best - average)
    return {
        "dic": -2 * best + 2 * p_dic,
        "p_dic": p_dic,
        "aic": -2 * best + 2 * parameters,
        "bic": -2 * best + math.log(pairs) * parameters,
    }
