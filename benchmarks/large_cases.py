"""Networks for `large.py`, with held-out pairs and the scores that use them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special, stats

import glnem_jax as gj

HELD_OUT = 0.1


class Case(NamedTuple):
    formula: str
    network: gj.Network
    node_effects: bool
    beta: np.ndarray | None = None
    """The truth, if the network is simulated. Its dimension is then 3."""
    held_out: pd.DataFrame | None = None
    """Pairs that are unobserved in `network`, with their outcome `y` and any covariates."""


def published(seed: int, degree: float | None = None, normal: bool = False) -> Case:
    """Return Loyal and Chen's Bernoulli design, with its intercept set for any mean `degree`.

    If `normal`, the positions come from the model's prior, and not from two clusters.
    """
    nodes = 1000
    random = np.random.default_rng([seed, nodes])
    rows = random.choice([-1, 1], (nodes, 1)) / np.sqrt(3) + random.normal(0, 0.1, (nodes, 3))
    rows = random.normal(size=(nodes, 3)) if normal else rows
    u = np.linalg.qr(rows - rows.mean(0))[0]
    eigenvalues = random.choice([-1, 1], 3) * nodes + np.sqrt(nodes) * random.normal(size=3)
    i, j = np.triu_indices(nodes, 1)
    x, beta = random.uniform(-1, 1, (4, len(i))), np.array([-1, -0.5, 0.5, 0, 0])
    rest = beta[1:] @ x + ((u * eigenvalues) @ u.T)[i, j]
    if degree is not None:
        beta[0] = optimize.brentq(lambda b: nodes * special.expit(b + rest).mean() - degree, -12, 0)
    y = 1.0 * (random.random(len(i)) < special.expit(beta[0] + rest))
    table = pd.DataFrame({"source": i, "target": j, "y": y} | {f"x{k + 1}": x[k] for k in range(4)})
    is_held = random.random(len(i)) < HELD_OUT
    network = gj.Network.from_dyads(table.assign(y=np.where(is_held, np.nan, y)))
    return Case("y ~ x1 + x2 + x3 + x4", network, False, beta, table[is_held])


def edge_list(seed: int, nodes: int, degree: float = 20) -> Case:
    """Return a sparse network with three dimensions, node effects and two node terms.

    Edges are the points of a Poisson process, so the true link is the complementary log-log.
    """
    random = np.random.default_rng([seed, nodes])
    u = random.normal(size=(nodes, 3))
    u *= np.sqrt(3) / np.linalg.norm(u, axis=1, keepdims=True)
    u -= u.mean(0)
    size, kind = random.uniform(-1, 1, nodes), random.integers(4, size=nodes)
    effects = random.normal(0, 0.4, nodes)
    activity = np.exp(0.3 * size + effects - effects.mean())

    def propose(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        i, j = random.choice(nodes, (2, count), p=activity / activity.sum())
        return i, j, np.exp((u[i] * u[j]) @ [1.0, 0.8, -0.9] + 0.5 * (kind[i] == kind[j]))

    ceiling = np.exp(np.square(u).sum(1).max() + 0.5)
    expected = nodes * degree / 2 * ceiling / propose(10**5)[2].mean()
    proposals, found = random.poisson(expected), []
    for start in range(0, proposals, 10**6):
        i, j, rate = propose(min(10**6, proposals - start))
        found.append(np.sort([i, j], 0)[:, (random.random(len(i)) < rate / ceiling) & (i != j)])
    edges = pd.DataFrame(np.hstack(found).T, columns=["source", "target"]).drop_duplicates()
    table = pd.DataFrame({"node": np.arange(nodes), "size": size, "kind": kind})
    beta = np.array([np.log(2 * expected / ceiling / activity.sum() ** 2), 0.3, 0.5])
    network = gj.Network.from_edges(edges, nodes=table)
    return Case("y ~ nodesum(size) + match(kind)", network, True, beta)


def real(whole: gj.Network, seed: int = 0) -> Case:
    """Hide a tenth of a real network's edges, and as many of its other pairs."""
    random, labels, n = np.random.default_rng(seed), whole.labels, whole.n_nodes
    i, j = (labels.get_indexer(whole.dyads[end]) for end in ("source", "target"))
    is_held = random.random(len(i)) < HELD_OUT
    first, second = np.sort(random.integers(n, size=(2, is_held.sum())), 0)
    zeros = np.setdiff1d((first * n + second)[first != second], i.astype(np.int64) * n + j)
    ends = labels[np.append(i, zeros // n)], labels[np.append(j, zeros % n)]
    y, is_held = (
        np.repeat([1.0, 0.0], [len(i), len(zeros)]),
        np.pad(is_held, (0, len(zeros)), constant_values=True),
    )
    table = pd.DataFrame({"source": ends[0], "target": ends[1], "y": y})
    seen = table.assign(y=np.where(is_held, np.nan, y))
    return Case("y ~ 1", gj.Network.from_edges(seen, nodes=whole.nodes), True, None, table[is_held])


def auc(scores: np.ndarray, y: np.ndarray) -> float:
    test = stats.mannwhitneyu(scores[y == 1], scores[y == 0])
    return test.statistic / ((y == 1).sum() * (y == 0).sum())


def spectral_scores(case: Case, rank: int) -> np.ndarray:
    """Score the held-out pairs by adjacency spectral embedding."""
    labels, edges = case.network.labels, case.network.dyads.query("y == 1")
    i, j = (labels.get_indexer(edges[end]) for end in ("source", "target"))
    upper = sparse.coo_array((np.ones(len(i)), (i, j)), (len(labels),) * 2)
    values, vectors = sparse.linalg.eigsh((upper + upper.T).tocsr(), rank)
    i, j = (labels.get_indexer(case.held_out[end]) for end in ("source", "target"))
    return (vectors[i] * vectors[j]) @ values
