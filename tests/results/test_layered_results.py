"""What a fit with layers or times reports, against NumPy on made-up draws."""

import dataclasses
import functools
import io

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from results.examples import LABELS, assert_same_draws, counts, fit_at
from results.layered_examples import (
    AXES,
    FORMULA,
    dyads,
    latent_terms,
    made_up_fit,
    network,
    predictors,
)
from scipy import stats
from scipy.special import logsumexp

import glnem_jax as gj
from glnem_jax.inference.run import name_leaves
from glnem_jax.results.alignment import align
from glnem_jax.results.checks import problems

CASES = [("undirected", "time"), ("directed", "layer"), ("bipartite", "time")]


@functools.cache
def example(kind, name):
    table = dyads(kind, name)
    table.loc[[3, 100], "calls"] = np.nan
    return made_up_fit(network(kind, name, table))


@pytest.fixture(params=CASES, ids="-".join)
def fit(request):
    return example(*request.param)


@pytest.fixture
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_alignment_undoes_any_arrangement_that_all_layers_share(fit):
    random, layout, given = (
        np.random.default_rng(0),
        fit.design.network.layout,
        fit.draws.parameters,
    )
    order = random.permuted(np.broadcast_to(np.arange(3), given.layers.scales.shape), axis=-1)
    signs = random.choice([-1, 1], (*order.shape, len(layout.sides)))
    by_node = signs[..., layout.role_sides]

    def permuted(array, axis):
        index = order[:, :, None] if axis == 3 else order
        return np.take_along_axis(
            array, index.reshape(*index.shape, *[1] * (array.ndim - axis - 1)), axis
        )

    shared = given.layers.mean_vectors
    layers = dataclasses.replace(
        given.layers,
        scales=permuted(given.layers.scales, 2),
        concentration=permuted(given.layers.concentration, 2),
        mean_vectors=None if shared is None else permuted(shared, 2) * by_node,
    )
    scrambled = dataclasses.replace(
        given,
        eigenvalues=permuted(given.eigenvalues, 3) * (signs[..., 0] * signs[..., -1])[:, :, None],
        vectors=permuted(given.vectors, 3) * by_node[:, :, None],
        layers=layers,
    )
    assert_allclose(latent_terms(scrambled, layout), latent_terms(given, layout), atol=1e-12)
    restored = align(dataclasses.replace(fit.draws, parameters=scrambled), layout.shape[0])
    for name, leaf in name_leaves(restored.parameters).items():
        assert_allclose(leaf, name_leaves(given)[name], atol=1e-12, err_msg=name)
    assert given.vectors.std((0, 1)).max() < 0.1


def test_tables_have_the_layer_first(fit):
    net, parameters = fit.design.network, fit.draws.parameters
    layout, second, name = net.layout, net.layers[1], net.layers.name
    latent = fit.latent_term().loc[second]
    assert_allclose(latent, latent_terms(parameters, layout).mean((0, 1))[1], atol=1e-12)
    assert latent.index.equals(net.row_labels)
    assert latent.columns.equals(net.column_labels)
    positions = fit.positions()
    assert positions.index.names == [name, *net.roles.names]
    assert_allclose(positions.loc[second], parameters.vectors.mean((0, 1))[1, :2].T, atol=1e-12)
    dimensions = fit.dimensions().loc[second]
    assert dimensions["inclusion"].tolist() == [1, 1, 0]
    assert_allclose(dimensions["eigenvalue"][:2], parameters.eigenvalues.mean((0, 1))[1, :2])
    assert fit.dimension_probabilities().tolist() == [0, 0, 1, 0]

    summary, largest = fit.summary()["mean"], np.abs(parameters.eigenvalues[:, :, 1]).max(-1)
    word = "singular_value" if layout.two_sided else "positive_eigenvalue"
    assert summary[f"{word}[1, {second}]"] == pytest.approx(largest.mean())
    assert summary[f"beta[Intercept[{second}]]"] == pytest.approx(parameters.beta[..., 1].mean())
    assert ("step" in summary) == (name == "time")
    assert {fit.verdict.slowest, fit.verdict.least_agreed} <= set(summary.index)


def test_concentrations_and_shared_positions():
    fit = example("directed", "layer")
    parameters = fit.draws.parameters
    shared = parameters.layers.mean_vectors
    row = fit.concentrations().loc[("receiver", 2)]
    assert row["concentration"] == pytest.approx(parameters.layers.concentration[..., 1, 1].mean())
    cosines = (parameters.vectors * shared[:, :, None])[..., 1, 12:].sum(-1)
    assert row["similarity"] == pytest.approx(cosines.mean())
    assert_allclose(fit.positions(shared=True), shared.mean((0, 1))[:2].T, atol=1e-12)

    fit = example("undirected", "time")
    vectors = fit.draws.parameters.vectors[..., 0, :]
    cosines = (vectors[:, :, 1:] * vectors[:, :, :-1]).sum(-1)
    assert fit.concentrations()["similarity"][1] == pytest.approx(cosines.mean())
    with pytest.raises(ValueError, match="Only a multilayer"):
        fit.positions(shared=True)


def test_predictions_follow_the_equation(fit):
    table, name = fit.design.network.dyads, fit.design.network.layers.name
    means, found = np.exp(predictors(fit, table)), fit.predict()
    assert list(found.columns[:3]) == ["source", "target", name]
    assert found[name].tolist() == table[name].tolist()
    assert_allclose(found["mean"], means.mean(0))
    assert_allclose(found["upper"], np.quantile(means, 0.975, 0))
    assert_allclose(found["zero_probability"], np.exp(-means).mean(0))
    assert_allclose(fit.predict(pairs="unobserved")["mean"], means.mean(0)[[3, 100]])
    new = table.sample(40, random_state=0).assign(distance=2.0)
    assert_allclose(fit.predict(new)["mean"], np.exp(predictors(fit, new)).mean(0))
    with pytest.raises(ValueError, match=f"Each row needs its {name}"):
        fit.predict(new.drop(columns=name))
    with pytest.raises(ValueError, match=f"Unknown {name}s"):
        fit.predict(new.assign(**{name: 2015}))


def test_an_ordinal_outcome_has_a_probability_for_each_level():
    formula, values = "np.sign(calls - 3) ~ distance", {"cutpoints": [0.0, 1.0]}
    fit = made_up_fit(network("undirected", "layer"), formula, family="ordinal", values=values)
    found, eta = fit.predict(), predictors(fit, fit.design.network.dyads.assign(days=1))
    assert_allclose(found["probability[-1]"], stats.norm.cdf(-eta).mean(0))
    assert_allclose(found["probability[0]"], found["zero_probability"])
    assert_allclose(found["probability[1]"], stats.norm.cdf(eta - 1).mean(0))


def test_a_node_covariate_can_change_in_one_layer():
    fit = made_up_fit(network("undirected", "time"), "calls ~ nodesum(size)", node_effects=False)
    before = fit.predict()
    after = fit.predict(nodes=pd.DataFrame({"node": ["n03"], "time": [2005], "size": [4]}))
    changed = (before[["source", "target"]] == "n03").any(axis=1) & (before["time"] == 2005)
    ratio = np.exp(fit.draws.parameters.beta[..., -1].mean())
    assert_allclose(after["mean"] / before["mean"], np.where(changed, ratio, 1), rtol=2e-3)


def test_persistence_reads_the_observed_outcome_of_the_time_before():
    fit = made_up_fit(network("undirected", "time"), lags=["persistence"])
    table = fit.design.network.dyads
    lag = table.groupby(["source", "target"])["calls"].shift().to_numpy()
    eta = predictors(fit, table) + fit.draws.parameters.beta[..., -1].reshape(-1, 1) * lag
    assert_allclose(fit.predict()["mean"], np.exp(eta).mean(0))
    assert_allclose(fit.predict(table[::-7])["mean"], np.exp(eta).mean(0)[::-7])
    assert_allclose(fit.predict()["observed"], table["calls"])
    assert fit.log_likelihood().shape[-1] == np.isfinite(lag).sum()
    assert "with persistence" in repr(fit)
    assert "66 conditioned on" in repr(fit)
    assert fit.identifiability.guaranteed
    with pytest.raises(ValueError, match=r"hides outcomes.*forecast"):
        gj.cross_validate(fit)


def test_likelihood_criteria_and_residuals(fit):
    table, layout = fit.design.network.dyads.dropna(), fit.design.network.layout
    eta = predictors(fit, table)
    densities = stats.poisson.logpmf(table["calls"], np.exp(eta))
    assert_allclose(fit.log_likelihood().reshape(densities.shape), densities)
    found = fit.criteria()
    waic = -2 * (logsumexp(densities, 0, 1 / len(eta)) - densities.var(0, ddof=1)).sum()
    assert found["waic"] == pytest.approx(waic)
    best = stats.poisson.logpmf(table["calls"], np.exp(eta.mean(0))).sum()
    assert found["log_likelihood"] == pytest.approx(best)
    effects = (layout.n_roles - 1 - layout.two_sided) * fit.model.node_effects
    assert found["parameters"] == 3 * 2 * (layout.n_roles + 1) + 4 + effects
    residuals = fit.residuals()
    assert residuals[layout.layers.name].tolist() == table[layout.layers.name].tolist()
    assert np.isclose(np.exp(eta), residuals["fitted"]).all(1).any()


def test_each_layer_is_checked_on_its_own(fit):
    net, pairs = fit.design.network, fit.design.pairs
    outcomes, simulated = pairs.matrix(pairs.outcome), fit.simulate(draws=5, seed=2)
    assert simulated.shape == (5, *net.layout.grid)
    checks = fit.goodness_of_fit({"total": np.nansum}, draws=5, seed=2)
    assert_allclose(checks.table["observed"][:, "total"], np.nansum(outcomes, (1, 2)))
    totals = np.nansum(simulated + 0 * outcomes, (2, 3))
    assert_allclose(checks[net.layers[1]].replicates["total"], totals[:, 1])
    if net.layers.name == "time":
        name, other = "lag_correlation", outcomes[1]
    else:
        name, other = "layer_correlation", pd.DataFrame(outcomes[:2].reshape(2, -1)).mean()
    expected = pd.Series(outcomes[2].ravel()).corr(pd.Series(np.ravel(other)))
    assert checks[net.layers[2]].observed[name] == pytest.approx(expected)
    assert checks.degrees.index.names[0] == net.layers.name
    assert "<i>" not in checks._repr_html_() + fit._repr_html_() + net._repr_html_()


def test_export_and_saving(fit, tmp_path):
    net, parameters = fit.design.network, fit.draws.parameters
    posterior, name = fit.idata["posterior"], net.layers.name
    second = posterior.sel({name: net.layers[1]})
    assert_array_equal(second["eigenvalues"], parameters.eigenvalues[:, :, 1])
    side = "receiver" if net.layout.two_sided else "node"
    positions = second["positions" if side == "node" else "receiver_positions"]
    role = net.layout.sides[-1].start + 3
    assert_array_equal(positions.sel({side: "n03"}), parameters.vectors[:, :, 1, :, role])
    assert fit.idata["observed_data"][name].values.tolist() == net.dyads.dropna()[name].tolist()
    assert f"beta[Intercept[{net.layers[0]}]]" in az.summary(fit.idata, var_names="beta").index
    nodes = (net.row_labels, net.column_labels) if net.bipartite else net.labels
    core = gj.to_arviz(fit.draws, None, nodes, structure=fit.model.structure, layers=net.layers)
    assert_allclose(
        core["posterior"]["eigenvalues"].sel({name: net.layers[1]}), second["eigenvalues"]
    )

    fit.save(tmp_path / "fit.nc")
    loaded = gj.load(tmp_path / "fit.nc")
    assert_same_draws(loaded, fit)
    assert loaded.model.hierarchy == fit.model.hierarchy
    pd.testing.assert_frame_equal(loaded.predict(net.dyads[::9]), fit.predict(net.dyads[::9]))


@pytest.mark.parametrize("case", [("undirected", "layer"), ("directed", "time")], ids="-".join)
def test_no_latent_dimension(case, tmp_path, figures):
    fit = made_up_fit(network(*case), rank=0)
    assert fit.concentrations().empty
    assert fit.positions().empty
    assert not fit.latent_term().to_numpy().any()
    fit.save(tmp_path / "fit.nc")
    assert_same_draws(gj.load(tmp_path / "fit.nc"), fit)
    axes = [*fit.plot.layers(), fit.plot.eigenvalues(), fit.plot.concentrations()]
    assert all("No latent dimension" in ax.texts[0].get_text() for ax in axes)


def test_warnings_about_layers():
    def messages(*arguments, **options):
        return " ".join(problems(made_up_fit(*arguments, **options)))

    table = dyads("directed", "layer")
    is_last, low = table["layer"] == "c", table[["source", "target"]].min(axis=1)
    mirrored = table.groupby([low, table[["source", "target"]].max(axis=1), "layer"])["calls"]
    both = table.assign(calls=table["calls"].mask(is_last, mirrored.transform("max")))
    assert "both directions in layer 'c'" in messages(network("directed", "layer", both))
    empty = table.assign(calls=table["calls"].mask(is_last))
    assert "No pair is observed in layer 'c'" in messages(network("directed", "layer", empty))
    small = network("bipartite", "time")
    assert "9 nodes and 3 dimensions" in messages(small, max_rank=4)
    assert "normaliser" not in messages(small)
    assert "normaliser" not in messages(network("undirected", "time"), max_rank=4)


def test_plots_show_the_tables(figures):
    fit = example("undirected", "time")
    axes = fit.plot.layers(color="size", labels=["n03"])
    assert [ax.get_title() for ax in axes] == ["2000", "2005", "2010"]
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in axes}) == 1
    positions = fit.positions(scaled=True)
    assert_allclose(axes[1].collections[-1].get_offsets(), positions.loc[2005])
    assert_allclose(fit.plot.latent_space().collections[-1].get_offsets(), positions.loc[2010])
    path = fit.plot.trajectories(labels=["n03"]).lines[12].get_xydata()
    assert_allclose(path, fit.positions().xs("n03", level="node"))
    values = fit.plot.eigenvalues().lines[1].get_ydata()
    assert_allclose(values, fit.dimensions()["eigenvalue"][:, 1])
    points = fit.plot.concentrations().collections[1].get_offsets()
    assert_allclose(points[:, 1], fit.concentrations()["concentration"][:2])
    assert [label.get_text() for label in fit.plot.coefficients().get_yticklabels()] == ["distance"]
    assert "2005" in fit.plot.trace(["negative_eigenvalue[1, 2005]"])[0].get_title()


def test_plots_show_labels_as_typed(figures):
    fit = example("directed", "layer")
    axes = [*fit.plot.overview(), *fit.plot.goodness_of_fit(draws=5)]
    titled = [fit.plot.latent_space(layer="$a$"), fit.plot.layers()[0]]
    assert all("$a$" in ax.get_title() and not ax.title.get_parse_math() for ax in titled)
    for ax in (axes[1], axes[-1]):
        assert [label.get_text() for label in ax.get_xticklabels()] == AXES["layer"]
        assert not any(label.get_parse_math() for label in ax.get_xticklabels())
    axes[0].figure.savefig(io.BytesIO(), dpi=30)
    with pytest.raises(ValueError, match="need a longitudinal"):
        fit.plot.trajectories()
    with pytest.raises(ValueError, match="no layer 'd'"):
        fit.plot.latent_space(layer="d")


def test_an_absent_node_is_predicted_but_not_drawn(figures):
    table = dyads("undirected", "time")
    table = table[~((table[["source", "target"]] == "n03").any(axis=1) & (table["time"] == 2000))]
    rows = [(node, time, time) for node in LABELS[:12] for time in AXES["time"]]
    nodes = pd.DataFrame(rows, columns=["node", "time", "size"]).drop(index=9)
    fit = made_up_fit(network("undirected", "time", table, nodes), "calls ~ 1")
    unobserved = fit.predict(pairs="unobserved")
    assert (len(unobserved), unobserved["mean"].count()) == (11, 11)
    points = [ax.collections[-1] for ax in fit.plot.layers(color="size", labels=["n03"])]
    assert [len(each.get_offsets()) for each in points] == [11, 12, 12]
    assert len({tuple(each.get_facecolors()[0]) for each in points}) == 3
    path = fit.plot.trajectories(labels=["n03"]).lines[12].get_xydata()
    assert np.isnan(path[:, 0]).tolist() == [True, False, False]


def test_a_single_network_refuses_what_needs_layers(figures):
    fit = fit_at(counts(), [0.0], formula="calls ~ 1", family="poisson", draws=10)
    plots = fit.plot.layers, fit.plot.concentrations, lambda: fit.plot.latent_space(layer=1)
    for attempt in (fit.concentrations, fit.forecast, *plots):
        with pytest.raises(ValueError, match=r"layers or times|longitudinal"):
            attempt()
    for option in ("feedback", "persistence"):
        with pytest.raises(ValueError, match=f"{option}=True needs a longitudinal"):
            gj.fit(FORMULA, network("undirected", "layer"), family="poisson", **{option: True})
