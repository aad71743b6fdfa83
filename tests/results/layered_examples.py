"""Small layered networks, and fits of them whose draws are made up, so that nothing compiles."""

import dataclasses

import numpy as np
import pandas as pd
from results.examples import LABELS, made_up

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.inference.run import Run
from glnem_jax.inference.settings import Plan
from glnem_jax.model.specification import LayerParameters, Parameters
from glnem_jax.modelling import build_model
from glnem_jax.results.alignment import align

FORMULA = "calls ~ distance + offset(np.log(days))"
AXES = {"layer": ["$a$", "<i>b</i>", "c"], "time": [2000, 2005, 2010]}
SHAPES = {"undirected": (12, 12), "directed": (12, 12), "bipartite": (12, 9)}
INTERCEPTS = np.array([0.5, 1.5, 1.0, 1.2, 1.1])


def dyads(kind, name, labels=None, seed=0):
    """Counts whose one latent dimension keeps its vector and grows from layer to layer."""
    random, (rows, columns) = np.random.default_rng(seed), SHAPES[kind]
    is_pair = ~np.eye(rows, columns, dtype=bool) | (kind == "bipartite")
    i, j = np.nonzero(np.triu(is_pair) if kind == "undirected" else is_pair)
    side, parts = np.resize([1.0, -1.0], rows), []
    for k, label in enumerate(AXES[name] if labels is None else labels):
        distance, days = random.normal(size=len(i)), random.integers(1, 4, len(i))
        eta = INTERCEPTS[k] - 0.5 * distance + (0.6 + 0.1 * k) * side[i] * side[j]
        calls = random.poisson(days * np.exp(eta)).astype(float)
        ends = {"source": np.array(LABELS)[i], "target": np.array(LABELS)[j], name: label}
        parts.append(pd.DataFrame(ends | {"calls": calls, "distance": distance, "days": days}))
    return pd.concat(parts, ignore_index=True)


def network(kind, name, table=None, nodes=None):
    table = dyads(kind, name) if table is None else table
    if nodes is None:
        nodes = [pd.DataFrame({"node": LABELS[:n], "size": np.arange(n)}) for n in SHAPES[kind]]
        nodes = nodes if kind == "bipartite" else nodes[0]
    options = {name: name} | ({} if kind == "undirected" else {kind: True})
    return gj.Network.from_dyads(table, nodes=nodes, **options)


def unit_rows(sides, matrix):
    """Centre and orthonormalise the rows on each side, and keep their signs."""
    parts = []
    for side in sides:
        part = matrix[..., side] - matrix[..., side].mean(-1, keepdims=True)
        left, _, right = np.linalg.svd(part, full_matrices=False)
        parts.append(left @ right)
    return np.concatenate(parts, -1)


def made_up_fit(network, formula=FORMULA, *, draws=30, values=None, lags=(), trials=None, **model):
    """A fit with two active dimensions of three, or with the fixed `rank`."""
    random, layout = np.random.default_rng(1), network.layout
    design = build_design(formula, network, persistence="persistence" in lags, trials=trials)
    options = {"family": "poisson", "max_rank": 3, "feedback": "feedback" in lags} | model
    model, lead, count = build_model(design, **options), (2, draws), layout.n_layers
    slots, is_time = model.slots, layout.layers.name == "time"

    def near(centre, spread):
        return centre + spread * random.normal(size=(*lead, *np.shape(centre)))

    active = np.resize([1.0, 1.0, 0.0], slots)
    frames = random.normal(size=(slots, layout.n_roles))
    frames = frames + 0.3 * random.normal(size=(count + 1, *frames.shape))
    frames = unit_rows(layout.sides, near(frames, 0.05)) * active[:, None]
    eigenvalues = np.outer(1 + 0.1 * np.arange(count), np.resize([6.0, -3.0, 0.0], slots))
    layers = LayerParameters(
        np.abs(near(eigenvalues[0], 0.1)) * active,
        np.exp(near(np.full((slots, len(layout.sides)), 5.0), 0.2)) * active[:, None],
        None if is_time else frames[:, :, -1],
        np.exp(near(-2.0, 0.1)) if is_time else None,
        near(0.1, 0.01) if "feedback" in lags else None,
    )
    parameters = Parameters(
        beta=near(random.uniform(-0.05, 0.3, len(design.coefficients)), 0.01),
        eigenvalues=near(eigenvalues, 0.1) * active,
        vectors=frames[:, :, :-1],
        family={k: np.full((*lead, *np.shape(v)), v) for k, v in (values or {}).items()},
        layers=layers,
    )
    if model.node_effects:
        parameters = dataclasses.replace(
            parameters,
            node_effects=near(0.2 * random.normal(size=layout.n_roles), 0.02),
            node_scale=near(np.full((2,) * layout.two_sided, 0.2), 0.01),
            node_correlation=near(0.0, 0.1) if network.directed else None,
        )
    made = align(made_up(parameters, random, layout.two_sided), layout.shape[0])
    return gj.Fit(design, model, Plan(), made, Run.fresh(2, draws, False))


def latent_terms(parameters, layout):
    """The (chain, draw, layer, row, column) latent terms."""
    rows, columns = (parameters.vectors[..., layout.sides[k]] for k in (0, -1))
    return np.einsum("...r,...ri,...rj->...ij", parameters.eigenvalues, rows, columns)


def predictors(fit, table):
    """The (draw, row) eta of `FORMULA` for a table of pairs, from the model's equation."""
    network, parameters = fit.design.network, fit.draws.parameters
    k = network.layers.get_indexer(table[network.layers.name])
    i = network.row_labels.get_indexer(table["source"])
    j = network.column_labels.get_indexer(table["target"])
    eta = parameters.beta[..., k] + latent_terms(parameters, network.layout)[..., k, i, j]
    eta += parameters.beta[..., [len(network.layers)]] * table["distance"].to_numpy()
    if (effects := parameters.node_effects) is not None:
        eta += effects[..., i] + effects[..., j + network.layout.sides[-1].start]
    return (eta + np.log(table["days"].to_numpy())).reshape(-1, len(table))
