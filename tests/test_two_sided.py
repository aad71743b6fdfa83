"""Directed and bipartite fits, from the front door to the plots."""

import dataclasses
import itertools
import runpy
from pathlib import Path

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from results.examples import (
    LABELS,
    TWO_SIDED,
    assert_same_draws,
    fit_at,
    fit_counts,
    short_fit,
    symmetric,
    two_sided,
    two_sided_tables,
)
from scipy import stats

import glnem_jax as gj
from glnem_jax import cli
from glnem_jax.data import build_design
from glnem_jax.modelling import build_model
from glnem_jax.results import checks
from glnem_jax.results.alignment import align
from glnem_jax.results.goodness.statistics import Measurer
from glnem_jax.results.predictor import flatten

SHAPES = {"directed": (16, 16), "bipartite": (12, 20)}


@pytest.fixture(scope="session", params=SHAPES)
def fit(request):
    return fit_counts(two_sided(SHAPES[request.param]), TWO_SIDED)


def truth(fit):
    return two_sided_tables(fit.design.network.layout.shape)


def latent_terms(fit):
    """The (draw, row, column) values of U S V'."""
    p, rows = flatten(fit.draws), len(fit.design.network.row_labels)
    return np.einsum("dk,dki,dkj->dij", p.eigenvalues, p.vectors[..., :rows], p.vectors[..., rows:])


def means_by_hand(fit, dyads, nodes):
    """The (draw, row) means, from the tables and the labelled ArviZ draws."""
    draws = fit.idata["posterior"]
    ends = {"sender": dyads["source"].to_numpy(str), "receiver": dyads["target"].to_numpy(str)}
    u, v = (draws[f"{side}_positions"].sel({side: ends[side]}).values for side in ends)
    a, b = (draws[f"{side}_effects"].sel({side: ends[side]}).values for side in ends)
    sizes = [t.set_index("node")["size"][end] for t, end in zip(nodes, ends.values(), strict=True)]
    eta = draws["beta"].values @ np.array([np.ones(len(dyads)), dyads["distance"], *sizes])
    eta += a + b + np.einsum("cdk,cdrk,cdrk->cdr", draws["eigenvalues"].values, u, v)
    return np.exp(eta).reshape(-1, len(dyads))


def test_the_truth_is_recovered_and_reported(fit):
    table, network = fit.summary(), fit.design.network
    assert fit.verdict.converged
    assert fit.dimension_probabilities().idxmax() == 1
    assert (abs(table["mean"][1:4] - [-0.5, 0.4, -0.3]) < 3 * table["sd"][1:4]).all()
    assert {"sender_scale", "receiver_scale", "singular_value[1]"} <= set(table.index)
    assert ("node_correlation" in table.index) == network.directed
    assert np.corrcoef(fit.latent_term().to_numpy().ravel(), truth(fit)[2].ravel())[0, 1] > 0.95
    assert f"nodes, {network.layout.kind}; pairs" in repr(fit)
    assert "<b>" not in fit._repr_html_() + network._repr_html_()


def test_tables_are_labelled_by_side(fit):
    rows, columns = fit.design.network.layout.shape
    latent, positions = fit.latent_term(), fit.positions(scaled=True)
    assert (list(latent.index), list(latent.columns)) == (LABELS[:rows], LABELS[:columns])
    assert_allclose(latent, latent_terms(fit).mean(0), atol=1e-5)
    # Aligned means keep their length, and with it the product. Unaligned ones would cancel.
    assert_allclose(positions.loc["sender"] @ positions.loc["receiver"].T, latent, atol=0.1)
    for side in ("sender", "receiver"):
        effects = fit.idata["posterior"][f"{side}_effects"].mean(["chain", "draw"]).to_series()
        assert_allclose(fit.node_effects().loc[side, "mean"][effects.index], effects, atol=1e-5)
        assert abs(effects.sum()) < 1e-4


def test_alignment_undoes_any_order_and_signs(fit):
    p, random = fit.draws.parameters, np.random.default_rng(0)
    order = random.random(p.eigenvalues.shape).argsort()
    signs = random.choice(np.float32([-1, 1]), (*order.shape, 1))
    mixed = dataclasses.replace(
        p,
        eigenvalues=np.take_along_axis(p.eigenvalues, order, 2),
        vectors=signs * np.take_along_axis(p.vectors, order[..., None], 2),
    )
    again = align(dataclasses.replace(fit.draws, parameters=mixed))
    assert_same_draws(dataclasses.replace(fit, draws=again), fit)


def test_predictions_and_criteria_match_the_definition(fit):
    dyads, nodes, _ = truth(fit)
    means, predicted = means_by_hand(fit, dyads, nodes), fit.predict()
    assert predicted[["source", "target"]].equals(dyads[["source", "target"]])
    assert_allclose(predicted["mean"], means.mean(0), rtol=1e-5)
    assert len(fit.predict(pairs="unobserved")) == 1

    new = dyads.sample(20, random_state=0).assign(distance=0.3)
    bigger = [table.assign(size=table["size"] + 1) for table in nodes]
    given = bigger if fit.design.network.bipartite else bigger[0]
    expected = means_by_hand(fit, new, bigger).mean(0)
    assert_allclose(fit.predict(new, nodes=given)["mean"], expected, rtol=1e-5)

    seen = dyads["calls"].notna().to_numpy()
    pointwise = stats.poisson.logpmf(dyads["calls"][seen], means[:, seen])
    assert_allclose(fit.log_likelihood().reshape(pointwise.shape), pointwise, atol=1e-4)
    assert_allclose(fit.draws.log_likelihood.ravel(), pointwise.sum(1), atol=0.05)
    best = stats.poisson.logpmf(dyads["calls"][seen], np.exp(np.log(means[:, seen]).mean(0)))
    criteria = fit.criteria()
    assert criteria["log_likelihood"] == pytest.approx(best.sum(), abs=0.01)
    assert criteria["parameters"] == (32 + 1) + 4 + 30  # Both shapes have 32 rows and columns.
    assert fit.residuals()["residual"].std() == pytest.approx(1, abs=0.15)


def test_predictive_networks_have_the_networks_shape(fit):
    networks, network = fit.simulate(draws=200), fit.design.network
    assert_array_equal(np.isnan(networks[0]), np.eye(*network.layout.shape) * network.directed)
    means = fit.predict().pivot(index="source", columns="target", values="mean")
    means = means.loc[network.row_labels, network.column_labels]
    assert np.nanmax(abs(networks.mean(0) - means) / np.sqrt(means)) < 0.5
    result = fit.goodness_of_fit({"corner": lambda y: y[-1, 0]})
    assert result.table["p_value"].between(0.002, 0.998).all()
    assert result.degrees["observed"].xs(0, level="degree").tolist() == list(networks.shape[1:])


def test_arviz_reads_a_fit_and_the_cores_draws(fit):
    network, structure = fit.design.network, fit.model.structure
    table = az.summary(fit.idata, var_names=["sender_scale", "receiver_scale"], round_to=6)
    assert_allclose(table["mean"], fit.summary().loc[table.index, "mean"], rtol=1e-3)
    labels = (network.row_labels, network.column_labels) if network.bipartite else network.labels
    batch = jax.tree.map(lambda x: np.stack([x, x]), fit.draws)
    found = gj.to_arviz(batch, nodes=labels, structure=structure)["posterior"]
    for name in ("sender_positions", "receiver_positions", "receiver_effects", "receiver_scale"):
        assert_array_equal(found[name].sel(replicate=1), fit.idata["posterior"][name])
    assert list(found["receiver"].values) == list(network.column_labels)
    with pytest.raises(ValueError, match=r"structure=model\.structure"):
        gj.to_arviz(fit.draws)


def test_saving_resuming_and_continuing_lose_nothing(fit, tmp_path):
    network, checkpoint = fit.design.network, tmp_path / "run.npz"
    first = short_fit(network, TWO_SIDED, checkpoint=checkpoint)
    assert_same_draws(short_fit(network, TWO_SIDED, checkpoint=checkpoint), first)
    first.save(tmp_path / "fit.nc")
    loaded = gj.load(tmp_path / "fit.nc")
    assert_same_draws(loaded, first)
    assert repr(loaded) == repr(first)
    new = network.dyads[::7]
    pd.testing.assert_frame_equal(loaded.predict(new, nodes=network.nodes), first.predict(new))
    assert_same_draws(*(start.draw_more(10, progress=False) for start in (loaded, first)))


def test_the_kept_directed_file_loads_and_continues():
    kept = gj.load(Path(__file__).parent / "results" / "fixtures" / "saved_directed_fit.nc")
    assert kept.idata["posterior"]["receiver_positions"].shape == (2, 10, 16, 3)
    # If the sampler's state has changed, run results/fixtures/make_saved_fit.py.
    table = kept.draw_more(5, progress=False).summary()
    assert table.loc["beta[distance]", "mean"] == pytest.approx(-0.5, abs=0.1)
    assert "node_correlation" in table.index


def test_the_command_gives_the_same_draws(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_cache_compilations", lambda: None)
    dyads, nodes, _ = truth(fit)
    for name, table in zip(("dyads", "rows", "columns"), (dyads, *nodes), strict=True):
        table.to_csv(f"{name}.csv", index=False)
    flags = "--directed --nodes rows.csv"
    if fit.design.network.bipartite:
        flags = "--bipartite --source-nodes rows.csv --target-nodes columns.csv"
    flags += " --family poisson --max-rank 3 --chains 2 --warmup 100 --draws 20 --max-iterations 4"
    command = ["fit", "dyads.csv", "--formula", TWO_SIDED, *flags.split(), "--seed", "0"]
    assert cli.main([*command, "--out", "fit.nc"]) == 0
    assert "singular_value[1]" in capsys.readouterr().out
    assert_same_draws(gj.load("fit.nc"), short_fit(fit.design.network, TWO_SIDED))


def test_plots_show_each_side(fit):
    plt.switch_backend("agg")

    def points(ax):
        return [np.asarray(c.get_offsets()) for c in ax.collections if c.get_zorder() == 3]

    positions, effects = fit.positions(scaled=True)[1], fit.node_effects()["mean"]
    senders, receivers = points(fit.plot.latent_space(color="size"))
    assert_allclose(np.r_[senders[:, 0], receivers[:, 0]], positions, atol=1e-5)
    (alone,) = points(fit.plot.latent_space(side="receiver", labels=[LABELS[2]]))
    assert_allclose(alone[:, 0], positions["receiver"], atol=1e-5)
    drawn = points(ax := fit.plot.node_effects())
    drawn = drawn[0].T.ravel() if fit.design.network.directed else np.vstack(drawn)[:, 0]
    assert_allclose(drawn, effects, atol=1e-5)
    ax.figure.canvas.draw()
    assert fit.plot.overview()[1].get_title() == "Singular values"
    with pytest.raises(ValueError, match="'both', 'sender', 'receiver'"):
        fit.plot.node_effects(side="left")
    plt.close("all")


def loop_mean(grid, loops):
    """The mean product of a grid over those tuples of cells that are wholly observed."""
    products = [np.prod([grid[cell] for cell in loop]) for loop in loops]
    return np.nanmean(products)


@settings(derandomize=True, database=None, deadline=None, max_examples=12)
@given(st.booleans(), st.integers(0, 10**6))
def test_statistics_match_enumeration(bipartite, seed):
    random = np.random.default_rng(seed)
    y = random.poisson(1.0, (5, 7) if bipartite else (7, 7)).astype(float)
    y[random.random(y.shape) < 0.1] = np.nan
    y[0, 1] = y[1, 0] = y[0, 2] = y[2, 1] = 0
    if not bipartite:
        np.fill_diagonal(y, np.nan)
    network = gj.Network.from_adjacency(y, directed=not bipartite, bipartite=bipartite)
    pairs = build_design("y ~ 1", network).pairs
    measurer = Measurer(pairs, has_zeros=True)
    found = measurer.ties(pairs.outcome)[0] | measurer.dependence(pairs.outcome)

    z, ties = (y - np.nanmean(y)) / np.nanstd(y), np.where(np.isnan(y), np.nan, y > 0)
    expected = {
        "density": np.nanmean(ties),
        "sender_degree_sd": np.nansum(ties, 1).std(),
        "receiver_degree_sd": np.nansum(ties, 0).std(),
        "row_mean_sd": np.nanmean(y, 1).std(),
        "column_mean_sd": np.nanmean(y, 0).std(),
    }
    if bipartite:
        corners = itertools.product(*(itertools.permutations(range(n), 2) for n in y.shape))
        loops = [((i, j), (k, j), (k, m), (i, m)) for (i, k), (j, m) in corners]
        closure, dependence = "four_cycle_closure", "four_cycle_dependence"
    else:
        triples, both = list(itertools.permutations(range(7), 3)), ~np.isnan(y + y.T)
        loops = [((i, j), (j, k), (i, k)) for i, j, k in triples]
        closure, dependence = "transitivity", "transitive_dependence"
        expected["reciprocity"] = np.corrcoef(y[both], y.T[both])[0, 1]
        expected["cycle_dependence"] = loop_mean(
            z, [((i, j), (j, k), (k, i)) for i, j, k in triples]
        )
    expected[dependence] = loop_mean(z, loops)
    expected[closure] = np.nanmean(
        [ties[c[-1]] for c in loops if all(ties[x] == 1 for x in c[:-1])]
    )
    assert found == pytest.approx(expected, abs=1e-5)


def test_reciprocity_flags_correlated_directions():
    dyads, nodes, _ = two_sided_tables(SHAPES["directed"])
    random = np.random.default_rng(0)
    i, j = (pd.Index(LABELS).get_indexer(dyads[end]) for end in ("source", "target"))
    own, shared = random.poisson(1, (16, 16)), symmetric(random.poisson(3, (16, 16)))
    # Each outcome is Poisson(4) either way. Only the dependence between directions differs.
    for outcome, is_flagged in ((own + shared, True), (random.poisson(4, (16, 16)), False)):
        table = dyads.assign(calls=outcome[i, j])
        network = gj.Network.from_dyads(table, nodes=nodes[0], directed=True)
        row = short_fit(network, TWO_SIDED, draws=200).goodness_of_fit().table.loc["reciprocity"]
        assert (row["p_value"] < 0.01) == is_flagged


def test_warnings_know_of_both_sides():
    random = np.random.default_rng(0)

    def problems(matrix, **kind):
        network = gj.Network.from_adjacency(matrix, **kind)
        made = fit_at(network, [0.0], {"sigma": 1.0}, family="gaussian", node_effects=False)
        return [message[:20] for message in checks.problems(made)]

    noise = random.normal(size=(30, 40))
    assert problems(noise, bipartite=True) == problems(noise[:, :30], directed=True) == []
    assert problems(noise + random.normal(size=40), bipartite=True) == ["Degrees are more var"]
    assert problems(symmetric(noise[:, :30]), directed=True) == ["Every pair has the s"]


def test_trials_follow_their_pairs():
    random = np.random.default_rng(0)
    trials = random.integers(1, 50, (4, 6))
    y = random.binomial(trials, 0.5)
    network = gj.Network.from_adjacency(y, {"n": trials}, bipartite=True)
    for options in (
        {"family": "binomial", "trials": "n"},
        {"family": gj.families.Binomial(trials=trials)},
    ):
        assert_allclose(fit_at(network, [0.0], **options).predict()["mean"], trials.ravel() / 2)
    with pytest.raises(ValueError, match=r"shape \(6, 4\)"):
        fit_at(network, [0.0], family=gj.families.Binomial(trials=trials.T))


def test_cross_validation_holds_out_single_directions(fit):
    short = {"chains": 2, "warmup": 100, "draws": 20, "max_iterations": 4, "progress": False}
    with pytest.warns(gj.FitWarning, match="did not converge"):
        scored = gj.cross_validate(fit, folds=2, **short).pairs
    seen = truth(fit)[0].dropna().reset_index(drop=True)
    assert scored[["source", "target"]].equals(seen[["source", "target"]])
    assert -4 < scored["log_density"].mean() < fit.log_likelihood().mean()


def test_the_smaller_side_caps_the_rank_and_memory_follows_the_shape():
    matrix = np.random.default_rng(0).poisson(1, (3, 40))
    design = build_design("y ~ 1", gj.Network.from_adjacency(matrix, bipartite=True))
    model = build_model(design, family="poisson")
    assert (model.max_rank, model.node_effects) == (2, True)
    with pytest.raises(ValueError, match="3 by 40 nodes the rank can be at most 2"):
        build_model(design, family="poisson", rank=3)
    with pytest.raises(MemoryError, match="3 by 40 nodes"):
        gj.fit("y ~ 1", design.network, family="poisson", draws=10**12)


def test_rank_zero_agrees_with_fixed_effects_poisson():
    random, n = np.random.default_rng(0), 30
    i, j = np.nonzero(~np.eye(n, dtype=bool))
    place, size = random.random((n, 2)), random.normal(size=n)
    exports, imports = size + 0.5 * random.normal(size=(2, n))
    table = pd.DataFrame({"source": i, "target": j})
    table["log_distance"] = np.log(np.linalg.norm(place[i] - place[j], axis=1))
    # Large countries sign more agreements, so a fit without node effects would be biased.
    table["agreement"] = (size[i] + size[j] + random.normal(size=len(i)) > 0.5).astype(int)
    eta = 0.5 - 0.8 * table["log_distance"] + 0.4 * table["agreement"] + exports[i] + imports[j]
    table["trade"] = random.poisson(np.exp(eta))

    formula, terms = "trade ~ log_distance + agreement", ["log_distance", "agreement"]
    fixed = smf.glm(f"{formula} + C(source) + C(target)", table, family=sm.families.Poisson()).fit()
    network = gj.Network.from_dyads(table, directed=True)
    fitted = gj.fit(formula, network, family="poisson", rank=0, seed=0, progress=False)
    ours = fitted.summary().loc[[f"beta[{term}]" for term in terms]].set_axis(terms)
    assert fitted.verdict.converged
    assert (abs(ours["mean"] - fixed.params[terms]) < ours["sd"]).all()
    assert_allclose(ours["sd"], fixed.bse[terms], rtol=0.15)
    assert "No latent" in fitted.plot.latent_space().texts[0].get_text()
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pollinators", "lazega", "ir90s"])
def test_default_fits_converge_and_beat_rank_zero(name, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data))
    benchmarks = Path(__file__).parents[1] / "benchmarks"
    monkeypatch.syspath_prepend(benchmarks)
    score = runpy.run_path(str(benchmarks / "heldout.py"))["score"]
    (plain, without), (latent, density) = score(name, 0, rank=0), score(name, 0)
    assert plain.verdict.converged
    assert latent.verdict.converged
    assert density.sum() > without.sum()
