"""Default fits of simulated data that are unkind in the ways that real data are."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import glnem_jax as gj
from glnem_jax.data import build_design
from glnem_jax.modelling import build_model

slow = pytest.mark.slow


def pairs(nodes, seed=0, directed=False):
    random = np.random.default_rng(seed)
    i, j = np.nonzero(~np.eye(nodes, dtype=bool)) if directed else np.triu_indices(nodes, 1)
    return random, pd.DataFrame({"source": i, "target": j, "x": random.normal(size=len(i))})


def fit(table, family, formula="y ~ x", network=None, **options):
    """Return the fit and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = gj.Network.from_dyads(table, **network or {})
        settings = {"seed": 0, "progress": False, "max_iterations": 3000} | options
        result = gj.fit(formula, data, family=family, **settings)
    return result, " ".join(str(warning.message) for warning in caught)


def assert_covers(result, term, truth, deviations=3):
    row = result.summary().loc[f"beta[{term}]"]
    assert abs(row["mean"] - truth) < deviations * row["sd"]


@pytest.mark.parametrize(
    ("nodes", "formula", "directed", "expected"),
    [
        (4, "y ~ x", False, True),
        (3, "y ~ 1", False, False),
        (6, "y ~ sender(kind) + x", True, True),
        (6, "y ~ sender(kind) + receiver(kind)", True, False),
    ],
)
def test_node_effects_are_on_wherever_the_data_can_inform_them(nodes, formula, directed, expected):
    random, table = pairs(nodes, directed=directed)
    about = pd.DataFrame({"node": range(nodes), "kind": list("abcdef")[:nodes]})
    table["y"] = random.normal(size=len(table))
    network = gj.Network.from_dyads(table, nodes=about, directed=directed)
    assert build_model(build_design(formula, network), family="gaussian").node_effects == expected


@slow
@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_unequal_nodes_make_no_dimensions(family):
    random, table = pairs(50)
    activity = random.normal(size=50)
    eta = 0.4 * table.x + activity[table.source] + activity[table.target]
    table["y"] = (
        random.poisson(np.exp(eta)) if family == "poisson" else random.binomial(1, expit(eta))
    )
    result, said = fit(table, family)
    assert result.dimension_probabilities()[0] > 0.8
    assert said == ""
    assert_covers(result, "x", 0.4)


@slow
@pytest.mark.parametrize("kind", ["skewed", "very skewed", "one huge value", "mostly zero"])
@pytest.mark.parametrize("rank", [0, None])
def test_an_awkward_covariate_keeps_its_slope(kind, rank):
    random, table = pairs(50)
    table["x"] = {
        "skewed": np.exp(3 * table.x),
        "very skewed": np.exp(5 * table.x),
        "one huge value": table.x.where(table.index != 7, 1e7),
        "mostly zero": np.exp(3 * table.x) * (random.random(len(table)) < 0.3),
    }[kind]
    table["y"] = random.binomial(1, expit(-1 + 0.5 * table.x))
    result, said = fit(table, "bernoulli", rank=rank)
    usual = table[table.x < 100]  # The others are certain, and would overflow.
    expected = sm.Logit(usual.y, sm.add_constant(usual.x)).fit(disp=False)
    assert said == ""
    assert_covers(result, "x", expected.params["x"], 0.6)
    assert result.summary().loc["beta[x]", "sd"] == pytest.approx(expected.bse["x"], rel=0.15)


@slow
@pytest.mark.parametrize("family", ["negative_binomial", "bernoulli"])
def test_a_separating_dummy_is_named_and_stays_in_bounds(family):
    random, table = pairs(30)
    table["ban"] = 1 * (table.index < 5)
    counts = random.poisson(np.exp(1 + 0.4 * table.x)) * (1 - table.ban)
    table["y"] = counts if family != "bernoulli" else 1 * (counts > 1)
    result, said = fit(table, family, "y ~ x + ban")
    assert "separation: 'ban'" in said
    assert -12 < result.summary().loc["beta[ban]", "mean"] < -2
    assert result.verdict.converged


@slow
@pytest.mark.parametrize(("family", "directed"), [("gaussian", True), ("poisson", False)])
def test_a_mistyped_outcome_is_named(family, directed):
    random, table = pairs(30, directed=directed)
    table["y"] = random.poisson(np.exp(1 + 0.2 * table.x))
    table.loc[40, "y"] = 400
    said = fit(table, family, network={"directed": directed})[1]
    assert f"400 for ('{table.source[40]}', '{table.target[40]}')" in said


@slow
@pytest.mark.parametrize("nodes", [12, 20])
def test_over_dispersion_is_named_even_if_dimensions_absorb_it(nodes):
    random, table = pairs(nodes)
    table["y"] = random.poisson(np.exp(1.5 + 0.4 * table.x + random.normal(size=len(table))))
    assert "negative_binomial" in fit(table, "poisson", max_iterations=1000)[1]


@slow
def test_small_classrooms_keep_their_structure():
    random, table = pairs(6 * 16)
    position = random.normal(size=6 * 16)
    eta = 0.4 * table.x + 1.5 * position[table.source] * position[table.target]
    table["y"], together = random.binomial(1, expit(eta)), table.source // 16 == table.target // 16
    result = fit(table[together], "bernoulli", network={"impossible": table[~together]})[0]
    assert result.dimension_probabilities()[0] < 0.2


@slow
def test_persistence_conditions_on_a_first_time_that_follows_another_law():
    random, table = pairs(40)
    waves = [random.binomial(1, expit(1 - table.x))]
    for _ in range(2):
        waves.append(random.binomial(1, expit(-1.5 + 0.5 * table.x + 3 * waves[-1])))
    panel = pd.concat(table.assign(time=t, y=y) for t, y in enumerate(waves))
    result = fit(panel, "bernoulli", network={"time": "time"}, rank=0, persistence=True)[0]
    assert result.design.counts["conditioned on"] == len(table)
    assert_covers(result, "x", 0.5)
    assert_covers(result, "persistence", 3)


@slow
def test_intervals_cover_the_published_tweedie_design():
    design = gj.studies.published_design("tweedie", 50)
    design = dataclasses.replace(
        design, model=gj.core.Model(design.model.family, node_effects=True)
    )
    table = gj.study(design, 30, chains=1, warmup=400, draws=400, progress=False)
    assert table["covered_0"].mean() > 0.8
    assert table["coverage"].mean() > 0.88
    assert (table["dimension"] == 3).mean() > 0.9
