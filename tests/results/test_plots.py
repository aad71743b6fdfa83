import dataclasses
import io
import itertools
import subprocess
import sys
import warnings

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from results.examples import fit_at, short_fit, symmetric

import glnem_jax as gj
from glnem_jax.selection import RankComparison

mpl.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
SINGLE = ["dimension", "eigenvalues", "coefficients", "latent_space"]
AWKWARD = ["$5 to $10", r"$\nonsense{$", "_hidden", "Zoë"]


@pytest.fixture(autouse=True)
def _leave_no_trace():
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


@pytest.fixture(scope="module")
def fit():
    return short_fit()


def planted(eigenvalues, nodes=12):
    """A fit whose draws scatter round known vectors, with awkward text wherever it can go."""
    random = np.random.default_rng(0)
    labels = [*AWKWARD, *(f"n{k}" for k in range(4, nodes))]
    table = pd.DataFrame({"node": labels, "$a$ b": np.resize([*AWKWARD, None], nodes)})
    table["age"] = np.append(np.nan, random.uniform(20, 60, nodes - 1))
    y, x = (symmetric(random.poisson(1.0, (nodes, nodes))) for _ in range(2))
    network = gj.Network.from_adjacency(y, {"$^$": x}, labels=labels, nodes=table)
    options = {"formula": "y ~ `$^$`", "family": "poisson", "max_rank": len(eigenvalues)}
    fit = fit_at(network, [0.0, 0.1], draws=100, **options)
    shape = fit.draws.parameters.vectors.shape
    parameters = dataclasses.replace(
        fit.draws.parameters,
        eigenvalues=np.broadcast_to(eigenvalues, shape[:3]),
        vectors=(random.normal(size=shape[2:]) + 0.2 * random.normal(size=shape)) / nodes**0.5,
    )
    return dataclasses.replace(fit, draws=dataclasses.replace(fit.draws, parameters=parameters))


def shown(ax):
    """The text that ends up in the picture."""
    file = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return file.getvalue()


def points(ax):
    return np.asarray(ax.collections[-1].get_offsets())


@pytest.mark.parametrize("name", SINGLE)
def test_a_plot_draws_on_the_given_axes(fit, name):
    ax = Figure().add_subplot()
    assert getattr(fit.plot, name)(ax=ax) is ax
    assert ax.has_data()
    assert not plt.get_fignums()


@pytest.mark.parametrize(("name", "count"), [("residuals", 2), ("goodness_of_fit", 7)])
def test_panels_draw_on_the_given_axes(fit, name, count):
    given = Figure().subplots(count)
    assert list(getattr(fit.plot, name)(ax=given)) == list(given)
    assert all(ax.has_data() for ax in given)
    with pytest.raises(ValueError, match=f"has {count} panels, but ax holds 1"):
        getattr(fit.plot, name)(ax=given[0])


def test_plots_show_the_fits_numbers(fit):
    heights = [bar.get_height() for bar in fit.plot.dimension().patches]
    np.testing.assert_allclose(heights, fit.dimension_probabilities())
    ends = np.array(fit.plot.coefficients(level=0.8).collections[0].get_segments())[..., 0]
    beta = fit.draws.parameters.beta.reshape(-1, 3)[:, 1:]
    np.testing.assert_allclose(ends, np.quantile(beta, [0.1, 0.9], axis=0).T, rtol=1e-5)
    (ax,) = fit.plot.trace(["log_likelihood"])
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], fit.draws.log_likelihood)
    assert len(fit.plot.trace()) == len(fit.summary())


@pytest.mark.parametrize("eigenvalues", [[], [0.0, 0.0], [-6.0, 0.0], [4.0, -9.0]], ids=str)
def test_the_overview_suits_any_dimension(eigenvalues):
    axes = planted(eigenvalues).plot()
    assert len(axes) == 6
    assert ("No latent dimension" in shown(axes[0])) == (not any(eigenvalues))


def test_the_latent_space_shows_positions_regions_and_the_kind_of_each_axis():
    fit = planted([4.0, -9.0, 1.0])
    ax = fit.plot.latent_space(level=0.9)
    np.testing.assert_allclose(points(ax), fit.positions(scaled=True)[[2, 1]])
    assert "\ndisassortative" in ax.get_xlabel()
    assert "\nassortative" in ax.get_ylabel()
    spreads = 0.2 * np.sqrt(np.array([4, 9]) / 12)
    regions = ax.collections[0]
    diameters = regions.get_widths().mean(), regions.get_heights().mean()
    np.testing.assert_allclose(diameters, 2 * 2.146 * spreads, rtol=0.05)  # The root of chi-square.


def test_a_node_with_no_observed_pair_is_left_out_and_counted():
    fit = planted([4.0, -9.0])
    fit.design.pairs.outcome[fit.design.pairs.source == 0] = np.nan
    ax = fit.plot.latent_space(color="age")
    np.testing.assert_allclose(points(ax), fit.positions(scaled=True)[[2, 1]][1:])
    assert "1 node with no observed pair" in ax.get_title()


def test_labels_in_a_crowd_are_few_and_apart():
    ax = planted([40.0, -90.0], nodes=300).plot.latent_space(color="age")
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if np.isfinite(text.box).all()]
    assert 10 <= len(boxes) <= 20
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("dimensions", [1, (1, 2)])
def test_labels_and_groups_stay_text(dimensions):
    ax = planted([4.0, -9.0]).plot.latent_space(dimensions, color="$a$ b", labels=AWKWARD)
    picture = shown(ax)
    assert [picture.count(f">{text}<") for text in AWKWARD] == [2] * 4
    assert ">$a$ b<" in picture
    assert ">missing<" in picture


def test_terms_and_statistics_stay_text():
    fit = planted([4.0])
    assert "$^$<" in shown(fit.plot.coefficients())
    assert "beta[$^$]" in shown(fit.plot.trace()[0])
    assert "$^$ (p" in shown(fit.plot.goodness_of_fit({"$^$": np.nanmax}, draws=5)[0])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("latent_space", {"color": "height"}, "no node column 'height'.*'age'"),
        ("latent_space", {"labels": ["nobody"]}, "no observed node 'nobody'"),
        ("latent_space", {"dimensions": (1, 3)}, r"ever active, \[1, 2\]"),
        ("latent_space", {"level": 95}, "between 0 and 1"),
        ("coefficients", {"terms": ["z"]}, "no term 'z'.*'Intercept'"),
        ("trace", {"quantities": ["sigma"]}, "no quantity 'sigma'"),
    ],
)
def test_bad_options_are_explained_before_a_figure_opens(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(planted([4.0, -9.0, 0.0]).plot, name)(**options)
    assert not plt.get_fignums()


def test_the_rank_comparison_has_a_panel_for_each_part():
    columns = {name: [90.0, 10, 12] for name in ("aic", "bic", "dic", "waic")}
    table = pd.DataFrame(columns | {"converged": [True, False, True]})
    assert len(RankComparison(table).plot()) == 1
    axes = RankComparison(table.assign(probability=1 / 3, cv=[-9, -5, -4], cv_se=2)).plot()
    assert [label.get_text() for label in axes[1].get_xticklabels()] == ["0", "1*", "2"]
    assert "one standard error: 1" in shown(axes[2])


def test_importing_the_package_imports_no_plotting():
    code = "import sys, glnem_jax; sys.exit(bool({'matplotlib', 'arviz'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_banana_exporters_lie_apart_from_importers(real_data):
    # The leading dimension settles long before K does.
    warnings.simplefilter("ignore", gj.FitWarning)
    network = gj.Network.from_dyads(real_data / "banana" / "dyads.csv")
    fit = gj.fit(
        "trade ~ log_distance + log_gdp_sum + common_language + border + trade_agreement",
        network,
        family="tweedie",
        prior=gj.Prior(autoscale=False),
        node_effects=False,
        chains=2,
        draws=400,
        target_ess=None,
        seed=0,
        progress=False,
    )
    ax = fit.plot.latent_space()
    across = pd.Series(points(ax)[:, 0], network.labels)
    across *= np.sign(across["ECU"])
    assert "disassortative" in ax.get_xlabel()
    assert (across[["ECU", "CRI", "COL"]] > 2).all()
    assert (across[["DEU", "GBR", "BEL"]] < -0.5).all()
