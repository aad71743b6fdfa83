"""Signs that the model does not suit the outcomes.

These run in every fit, so they use only a few draws. If the model holds, a posterior draw is as
good as the truth, so tests of its residuals need no correction.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from glnem_jax.data import Design, Pairs, sparse
from glnem_jax.inference.records import Draws
from glnem_jax.model.families import Bernoulli, Family, Poisson, ZeroInflatedPoisson
from glnem_jax.model.specification import Model, Parameters
from glnem_jax.results.predictor import chunks, flatten

_DRAWS = 9
_LEAST_SCORE = 4.0  # In standard errors.
_LEAST_RATIO = 1.25  # A large network can detect an excess of variance too small to matter.
_MOST_SPENT = 0.4  # Parameters of the latent term for each count, at which it could fit noise.
_LEAST_CONCENTRATION = 0.35  # The share of a dimension's squared positions on two nodes.
_LEAST_SHARE = 1 / 3  # Of the draws. Dimensions of like size rotate, which hides it in some.
_LEAST_GAIN = 10.0  # In nats. Chance alone gives no outcome so much.


def misfit_problems(design: Design, model: Model, draws: Draws) -> Iterator[str]:
    """Yield one message for each sign of misfit."""
    parameters = flatten(draws, _DRAWS)
    yield from _single_outcomes(design, model, parameters)
    family, is_sparse = model.family, design.edges is not None
    is_poisson = isinstance(family, Poisson | ZeroInflatedPoisson)
    is_binary = isinstance(family, Bernoulli)
    if model.node_effects and not (is_poisson or is_binary):
        return
    pairs = _observed(sparse.pairs_of_some_nodes(design) if is_sparse else design.pairs)
    means = np.concatenate([chunk.mean() for chunk in chunks(family, parameters, pairs)], axis=1)
    if is_poisson:
        yield from _over_dispersion(design, pairs.outcome, means, parameters)
    is_perfect = (np.abs(pairs.outcome - means) < 0.5).all(1) & parameters.eigenvalues.any()
    if is_binary and is_perfect.mean() > 0.5:
        yield (
            "There is separation: with the latent term, the model predicts every outcome "
            "perfectly. The sizes of the eigenvalues and the intercept then come from the prior, "
            "so report only the positions and the predictions."
        )
    if not model.node_effects:
        source, target = pairs.roles
        again = np.flatnonzero((source != target) & (not is_sparse))
        ends, rows = np.append(source, target[again]), np.append(np.arange(len(pairs)), again)
        if ratio := _excess([_activity(ends, (pairs.outcome - mean)[rows]) for mean in means]):
            yield (
                "Degrees are more varied than the model allows: the nodes' totals stray from it "
                f"with about {ratio:.1f} times the expected variance. Fit again with "
                "node_effects=True."
            )


def _observed(pairs: Pairs) -> Pairs:
    return pairs.take(~np.isnan(pairs.outcome))


def _single_outcomes(design: Design, model: Model, parameters: Parameters) -> Iterator[str]:
    """Name the outcomes that give some dimension most of what it adds to the log likelihood."""
    if not parameters.eigenvalues.size:
        return
    slots = parameters.eigenvalues.shape[-1]
    squares = np.square(np.asarray(parameters.vectors)) / (1 + model.structure.two_sided)
    on_two = np.partition(squares, -2)[..., -2:].sum(-1) * (parameters.eigenvalues != 0)
    is_local = on_two.reshape(len(on_two), -1, slots).max(1) > _LEAST_CONCENTRATION
    if is_local.sum() < _LEAST_SHARE * len(is_local):
        return
    pairs, votes = _observed(design.pairs), Counter[int]()
    whole = _kernels(model.family, parameters, pairs)
    for slot in np.flatnonzero(is_local.any(0)):
        others = parameters.eigenvalues * (np.arange(slots) != slot)
        without = dataclasses.replace(parameters, eigenvalues=others)
        gains = whole - _kernels(model.family, without, pairs)
        is_alone = gains.max(1) > np.maximum(gains.sum(1) / 2, _LEAST_GAIN)
        votes.update(gains.argmax(1)[is_alone & is_local[:, slot]].tolist())
    if rows := [row for row, count in votes.most_common(5) if count >= _LEAST_SHARE * len(whole)]:
        named = [f"{pairs.outcome[row]:g} for {design.describe_pair(row, pairs)}" for row in rows]
        yield (
            f"A latent dimension rests on one outcome: {design.outcome_name!r} is "
            f"{', and '.join(named)}. Check for a typing error or a code for a missing value. If "
            "the value is right, leave the pair unobserved or give it a covariate of its own."
        )


def _kernels(family: Family, parameters: Parameters, pairs: Pairs) -> np.ndarray:
    parts = chunks(family, parameters, pairs)
    return np.concatenate([chunk.kernel(pairs.outcome[chunk.rows]) for chunk in parts], axis=1)


def _over_dispersion(
    design: Design, y: np.ndarray, means: np.ndarray, parameters: Parameters
) -> Iterator[str]:
    """Weigh the extra variance that is left, together with what the latent term may have taken."""
    forced = np.zeros(len(means)) + np.asarray(parameters.family.get("zero_probability", 0))
    tests = [_dispersion(y, *draw) for draw in zip(means, forced, strict=True)]
    score, ratio = np.median(tests, axis=0)
    left = min(score / _LEAST_SCORE, (ratio - 1) / (_LEAST_RATIO - 1))
    layout, dimension = design.network.layout, np.count_nonzero(parameters.eigenvalues, -1)
    overlap = dimension if layout.two_sided else (dimension + 1) / 2
    spent = np.sum(dimension * (layout.n_roles - overlap)) / len(means) / design.counts["used"]
    remedy = f"family='{'zero_inflated_' * bool(forced.any())}negative_binomial'"
    if left > 1:
        yield (
            f"The counts are over-dispersed: their variance is about {ratio:.1f} times what a "
            "Poisson allows, which makes intervals too narrow and can add dimensions. Fit again "
            f"with {remedy}."
        )
    elif left + spent / _MOST_SPENT > 1:
        yield (
            "The latent term may be absorbing over-dispersion: it spends "
            f"{100 * spent:.0f} parameters on every 100 counts, and leaves {ratio:.1f} times a "
            f"Poisson's variance. Fit again with {remedy}, and trust only the dimensions that stay."
        )


def _excess(tests: list[tuple[float, float]]) -> float | None:
    """Return the typical ratio of variances, if it is both clearly and usefully above 1."""
    score, ratio = np.median(tests, axis=0)
    return float(ratio) if score > _LEAST_SCORE and ratio > _LEAST_RATIO else None


def _dispersion(y: np.ndarray, mean: np.ndarray, forced: float) -> tuple[float, float]:
    """Return a z-score for extra-Poisson variance, and the ratio of variance to mean.

    For a Poisson count, (y - mean)^2 - y has mean 0 and variance 2 mean^2. Where a share of the
    outcomes is `forced` to zero, a zero counts by its chance of being a Poisson count.
    """
    mean = mean / (1 - forced)
    weight = 1 / (1 + mean)  # Neither the largest counts nor the smallest means may dominate.
    if forced:
        weight *= np.where(y > 0, 1, expit(-mean - logit(forced)))
    excess = weight @ (np.square(y - mean) - y)
    # The 4 keeps one double count in a nearly empty network from being significant.
    return excess / np.sqrt(2 * np.square(weight * mean).sum() + 4), 1 + excess / (weight @ mean)


def _activity(nodes: np.ndarray, residuals: np.ndarray) -> tuple[float, float]:
    """Return a z-score for correlation among each node's residuals, and their totals' inflation.

    The residuals supply their own variances, so this holds for any family.
    """
    residuals = residuals / (np.abs(residuals).max() or 1)
    totals, squares, fourths = (np.bincount(nodes, residuals**power) for power in (1, 2, 4))
    variance = 2 * (np.square(squares) - fourths).sum()
    if not variance > 0:
        return 0.0, 1.0
    return (totals @ totals - squares.sum()) / np.sqrt(variance), totals @ totals / squares.sum()
