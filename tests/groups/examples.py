"""Simulated tables, and fits whose draws are made up so that the right answers are known."""

import numpy as np
import pandas as pd

from glnem_jax import core
from glnem_jax.groups import GroupFit
from glnem_jax.groups.draws import aligned, from_core
from glnem_jax.groups.modelling import build_model
from glnem_jax.groups.standardising import standardise
from glnem_jax.groups.table import read_groups, read_matrix
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import Prior

SIZES = {"$a to $b": 14, "<b>": 40, "_c": 30}
NOISE = {"$a to $b": 0.5, "<b>": 1.0, "_c": 0.7}
COLUMNS = ["$\\x$", *(f"x{k}" for k in range(1, 12))]


def orthonormal(matrices):
    q, r = np.linalg.qr(matrices)
    return q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]


def simulate(seed=0):
    """Return shuffled data of rank 2 with gaps in one group, and the truth behind them."""
    random = np.random.default_rng(seed)
    shared, axes, means = orthonormal(random.normal(size=(12, 2))), {}, []
    for name, size in SIZES.items():
        axes[name] = orthonormal(shared + 0.08 * random.normal(size=shared.shape))
        scores = random.normal(size=(size, 2)) * [7, 3]
        means.append(scores @ axes[name].T + 20 * random.normal(size=12))
    group = np.repeat(list(SIZES), list(SIZES.values()))
    index = pd.Index([f"s{k}" for k in range(len(group))], name="subject")
    mean = pd.DataFrame(np.vstack(means), index, COLUMNS)
    full = mean + random.normal(size=mean.shape) * np.array([[NOISE[name]] for name in group])
    gaps = (random.random(mean.shape) < 0.25) & (group == "<b>")[:, None]
    frame = full.mask(gaps).assign(site=group).iloc[random.permutation(len(group))]
    return frame, {"axes": axes, "mean": mean.loc[frame.index], "full": full.loc[frame.index]}


def made_up(pooling, frame=None, *, centre=True, scale=False, active=2, concentration=(900, 40)):
    """Return a fit with scrambled draws of 3 slots, and the core's draws. `None` is one matrix."""
    frame, random = simulate()[0] if frame is None else frame, np.random.default_rng(1)
    if pooling is None:
        table, pooling = read_matrix(frame.drop(columns="site")), "none"
    else:
        table = read_groups(frame, "site", None)
    data = standardise(table, centre, scale, 3)
    groups, rows, columns = data.outcome().shape
    lead, is_active = (2, 60), np.arange(3) < active

    def around(centre, spread):
        return orthonormal(centre + spread * random.normal(size=(*lead, *centre.shape)))

    shared = orthonormal(random.normal(size=(columns, 3)))
    own = np.broadcast_to(shared, (groups, columns, 3))
    if pooling != "complete":
        own = orthonormal(own + 0.05 * random.normal(size=own.shape))
    left = np.zeros((*lead, groups, rows, 3))
    for k, matrix in enumerate(data.modelled):
        left[:, :, k, : len(matrix)] = around(
            orthonormal(random.normal(size=(len(matrix), 3))), 0.01
        )
    vectors = np.concatenate([left, around(own, 0.002 if pooling == "complete" else 0.01)], -2)
    vectors = vectors.swapaxes(-1, -2)
    mean = np.pad(around(shared, 0.01).swapaxes(-1, -2), [(0, 0)] * 3 + [(rows, 0)])
    values = np.array([30.0, 12.0, 5.0]) * is_active + np.zeros((*lead, groups, 1))
    values *= random.normal(1, 0.02, values.shape)
    scales = np.tile(1.0 * is_active, (*lead, 1))
    b = np.tile(np.array([[0, 0, 0], [*concentration, 5]], float).T, (*lead, 1, 1))
    for draw in np.ndindex(lead):
        order, signs = random.permutation(3), random.choice([-1, 1], (groups + 1, 3, 1))
        vectors[draw][..., :rows] *= signs[1:]
        vectors[draw][..., rows:] *= signs[0]
        values[draw] *= (signs[1:] * signs[0])[..., 0]
        mean[draw], scales[draw], b[draw] = (
            x[order] for x in (mean[draw] * signs[0], scales[draw], b[draw])
        )
        for k in range(groups):
            if pooling == "none":
                order = random.permutation(3)
            vectors[draw][k], values[draw][k] = vectors[draw][k, order], values[draw][k, order]
    sigma = {"sigma": random.normal(1, 0.01, (*lead, groups))}
    layers = core.LayerParameters(scales, b, mean)
    parameters = core.Parameters(np.zeros((*lead, 0)), values, vectors, sigma, layers=layers)
    statistics = {"diverging": np.zeros(lead, bool), "iterations": np.ones(lead, int)}
    statistics["rounding_error"] = np.zeros(lead)
    raw = core.Draws(parameters, random.normal(size=lead), statistics, True)
    draws = aligned(from_core(raw, data, pooling), table.members)
    model = build_model(data, pooling, 3, False, Prior())
    return GroupFit(data, model, Plan(2), draws, Run.fresh(2, 60, False)), raw


def products(fit):
    """Return U D V' of every draw, as (draw, row, column)."""
    draws, codes = fit.draws, fit.table.codes
    parts = draws.singular_values[:, :, codes], draws.left_vectors, draws.axes[:, :, codes]
    return np.einsum("cdir,cdri,cdirj->cdij", *parts).reshape(-1, *fit.table.values.shape)
