"""Small edge lists that take the paths of large ones."""

import warnings

import jax
import numpy as np
import pandas as pd

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.data.grids import bind
from glnem_jax.data.sparse import build_sparse_design
from glnem_jax.inference.programs import place
from glnem_jax.model.posterior import Point
from glnem_jax.modelling import build_model

FORMULA = "count ~ nodesum(size) + match(kind)"
BETA = np.array([-3.0, 0.3, 0.5])


def edge_list(
    kind="undirected", nodes=40, seed=0, gaps=True, strengths=(0.6, -0.5), shift=0.5, **options
):
    """Return a network of Poisson counts with node effects, and the true means."""
    random = np.random.default_rng(seed)
    rows, columns = np.arange(nodes), np.arange(nodes)
    if kind == "bipartite":
        columns = nodes + np.arange(nodes * 3 // 4)
    count = columns[-1] + 1
    size, group = random.uniform(-1, 1, count), random.choice(list("abc"), count)
    u, v = random.uniform(-1.7, 1.7, (2, count, len(strengths)))
    a, b = random.normal(0, 0.4, (2, count))
    if kind == "undirected":
        v, b = u, a
    u, a, v, b = (x - x.mean(0) for x in (u[rows], a[rows], v[columns], b[columns]))
    eta = shift + BETA[0] + BETA[1] * (size[rows, None] + size[columns]) + (u * strengths) @ v.T
    mean = np.exp(eta + BETA[2] * (group[rows, None] == group[columns]) + a[:, None] + b)
    counts = random.poisson(mean)
    i, j = np.nonzero(np.triu(counts) if kind == "undirected" else counts)
    edges = pd.DataFrame({"source": rows[i], "target": columns[j], "count": 1.0 * counts[i, j]})
    if gaps:
        edges.loc[::11, "count"] = np.nan
        options["impossible"] = [(0, columns[5]), (3, columns[7])]
    table = pd.DataFrame({"node": np.arange(count), "size": size, "kind": group})
    table = (table.iloc[rows], table.iloc[columns]) if kind == "bipartite" else table
    flags = {"directed": kind == "directed", "bipartite": kind == "bipartite"}
    return gj.Network.from_edges(edges, nodes=table, **flags, **options), mean


def posteriors(network, formula=FORMULA, family="negative_binomial", **placement):
    """Return the posterior on a grid, and the same one in tiles."""
    full, sparse = build_design(formula, network), build_sparse_design(formula, network)
    model = build_model(full, family=family, max_rank=3)
    return bind(model, full), bind(model, sparse, **placement)


def some_point(posterior):
    random, structure = np.random.default_rng(1), posterior.structure
    has_effects, nodes = posterior.node_effects, posterior.nodes
    return Point(
        coefficients=random.normal(0, 0.3, posterior.terms),
        eigenvalues=np.array([9.0, -7.0, 0.0]),
        vectors=structure.orthonormalise(random.normal(size=(3, nodes))),
        family=random.normal(0, 0.3, posterior.family.size),
        node_effects=structure.centre(random.normal(0, 0.3, nodes)) if has_effects else None,
        log_node_scale=np.zeros((2,) * structure.two_sided) if has_effects else None,
        node_correlation=np.array(0.2) if has_effects and structure.paired_sides else None,
    )


def small():
    return edge_list(nodes=30, shift=3, strengths=(0.8,))[0]


def density_and_gradient(devices):
    """Return them as one vector: from tiles on these devices, or with `None` from the grid."""
    with jax.enable_x64(True):
        posterior = posteriors(small(), devices=devices)[devices is not None]
        found = jax.jit(lambda p, x: (p.likelihood(x).total() + p.log_prior(x), p.gradient(x)))(
            place(posterior), jax.device_get(some_point(posterior))
        )
        return np.concatenate([np.ravel(np.asarray(leaf)) for leaf in jax.tree.leaves(found)])


def short_fit(devices):
    lengths = {"chains": 2, "warmup": 150, "draws": 250, "target_ess": None}
    options = {"family": "poisson", "max_rank": 2, "seed": 0, "progress": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return gj.fit(FORMULA, small(), devices=devices, **lengths, **options)
