"""Everything after sampling, on made-up draws."""

import dataclasses
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from groups.examples import COLUMNS, SIZES, made_up, products, simulate

import glnem_jax as gj
from glnem_jax.groups.checks import problems
from glnem_jax.groups.draws import aligned, from_core
from glnem_jax.groups.similarity import _new_axes, replicates

KINDS = ["hierarchical", "none", "complete", None]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("pooling", KINDS)
def test_alignment_undoes_the_scrambling_and_keeps_the_signal(pooling):
    fit, raw = made_up(pooling, centre=False)
    values, vectors = raw.parameters.eigenvalues, raw.parameters.vectors
    grids = np.einsum("cdkr,cdkri,cdkrj->kcdij", values, vectors[..., :-12], vectors[..., -12:])
    for grid, rows in zip(grids, fit.table.members, strict=True):
        expected = grid[:, :, : len(rows)].reshape(-1, len(rows), 12)
        np.testing.assert_allclose(products(fit)[:, rows], expected, atol=1e-10)
        np.testing.assert_allclose(fit.signal().iloc[rows], expected.mean(0), atol=1e-10)
    assert fit.axes(sd=True).max(axis=None) < 0.02
    assert fit.draws.axes[..., :2, :].std((0, 1)).max() < 0.02
    table = fit.singular_values()
    np.testing.assert_allclose(table["mean"], [30, 12, np.nan] * len(grids), rtol=0.02)
    assert table["inclusion"].tolist() == [1, 1, 0] * len(grids)
    means = fit.axes().to_numpy().reshape(-1, 12, 2)
    assert ((means * means[0]).sum(1) > 0.9).all()
    scores, rows = fit.scores().to_numpy(), fit.table.members[0]
    np.testing.assert_allclose(scores[rows] @ means[0].T, fit.signal().iloc[rows], atol=0.02)


def test_concentrations_stay_with_their_axes():
    fit = made_up("hierarchical", concentration=(40, 900))[0]
    table = fit.concentrations()
    np.testing.assert_allclose(table["mean"], [40, 900, np.nan])
    np.testing.assert_allclose(table["cosine"][:2], [0.861, 0.993], atol=1e-3)
    assert fit.summary().loc["concentration[1]", "mean"] == 900
    assert ((fit.shared_axes() * fit.axes().loc["_c"]).sum() > 0.95).all()


def test_a_group_that_swaps_its_axes_is_not_blurred_and_remembers_its_parents():
    fit, raw = made_up("hierarchical", active=3)
    draws = from_core(raw, fit.data, "hierarchical")
    rows, values, axes = fit.table.members[0], draws.singular_values, draws.axes
    values[0, :20, 0], axes[0, :20, 0] = (
        values[0, :20, 0, ::-1].copy(),
        axes[0, :20, 0, ::-1].copy(),
    )
    draws.left_vectors[0, :20][..., rows] = draws.left_vectors[0, :20, ::-1][..., rows]
    found = aligned(draws, fit.table.members)
    np.testing.assert_allclose(found.axes, fit.draws.axes)
    is_swapped = (found.parents != np.arange(3)).any(-1)
    assert is_swapped[0, :20, 0].all()
    assert is_swapped.sum() == 20


def test_predictions_match_the_draws_in_the_units_of_the_data():
    frame = simulate()[0]
    fit = made_up("hierarchical", frame, centre=False, scale=True)[0]
    units = np.sqrt(np.square(frame[COLUMNS]).mean()).to_numpy()
    signals, table = products(fit) * units, fit.predict("all", interval="mean", level=0.8)
    np.testing.assert_allclose(table["mean"], signals.mean(0).ravel())
    expected = np.quantile(signals, [0.1, 0.9], axis=0).reshape(2, -1).T
    np.testing.assert_allclose(table[["lower", "upper"]], expected)
    missing = fit.predict()
    assert len(missing) == frame.isna().sum().sum() == len(table) - len(fit.predict("observed"))
    assert set(missing["group"]) == {"<b>"}
    filled = fit.impute()
    pd.testing.assert_frame_equal(filled.where(frame.notna()), frame[COLUMNS])
    cells = zip(missing["row"], missing["column"], strict=True)
    assert [filled.loc[cell] for cell in cells] == missing["mean"].tolist()


def test_a_complete_table_has_nothing_to_predict():
    assert made_up("none", simulate()[0].fillna(0))[0].predict().empty


def test_the_similarity_statistic_follows_its_definition():
    frame = simulate()[0].drop(index=[f"s{k}" for k in range(6)])  # One group is then wide.
    check, factors = made_up("hierarchical", frame.fillna(0))[0].similarity(draws=20), []
    for _, rows in frame.fillna(0).groupby("site"):
        values, vectors = np.linalg.eigh(rows[COLUMNS].cov() * (len(rows) - 1))
        factors.append((vectors[:, -2:], vectors[:, -2:] * np.sqrt(values[-2:])))
    pairs = list(itertools.combinations(factors, 2))
    expected = [sum(np.trace(np.abs(a[k].T @ b[k])) for a, b in pairs) for k in range(2)]
    np.testing.assert_allclose(check.observed[["axes", "scaled_axes"]], expected)
    assert check.table().loc["axes", "above"] == np.mean(check.replicates["axes"] >= expected[0])


def test_replicates_lack_the_entries_that_the_data_lack():
    fit = made_up("hierarchical")[0]
    (made,), signal = replicates(fit, 1, False, 0), products(fit)[0]
    for matrix, rows in zip(made, fit.table.members, strict=True):
        np.testing.assert_array_equal(np.isnan(matrix), np.isnan(fit.table.values[rows]))
        assert np.nanstd(matrix - signal[rows]) == pytest.approx(1, abs=0.15)


def test_redrawn_axes_follow_the_hierarchy():
    fit, random = made_up("hierarchical")[0], np.random.default_rng(0)
    new = np.array([_new_axes(fit, 0, random) for _ in range(200)])
    cosines = (new * fit.draws.shared_axes[0, 0]).sum(-1).mean((0, 1))
    np.testing.assert_allclose(cosines[:2], fit.concentrations()["cosine"][:2], atol=0.03)
    means = [
        made_up(pooling)[0].similarity(redraw_axes=True, draws=30).table().loc["axes", "mean"]
        for pooling in ("none", "hierarchical", "complete")
    ]
    assert means == sorted(means)
    assert means[0] < 2.5 < 5 < means[2]


@pytest.mark.parametrize("pooling", KINDS)
def test_export_and_files(pooling, tmp_path):
    days = pd.DatetimeIndex(pd.date_range("2020", periods=84).values, name="day")
    frame = simulate()[0].set_index(days, append=True)
    fit = made_up(pooling, frame)[0]
    posterior = fit.to_arviz(draws=10)["posterior"]
    assert posterior.sizes["draw"] == 10
    assert list(posterior["column"].values) == COLUMNS
    assert ("group" in posterior.dims) == (pooling is not None)
    assert ("concentration" in posterior) == (pooling == "hierarchical")
    fit.save(tmp_path / "fit.nc")
    loaded = gj.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    for name in ("axes", "scores", "signal", "predict", "noise"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)())


def test_foreign_and_newer_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    path.write_text("a,b")
    with pytest.raises(ValueError, match="not a fit that"):
        gj.load(path)
    path.unlink()
    fit = made_up(None)[0]
    for module, name, value, message in (
        (gj.results.archive, "FORMAT_VERSION", 99, "format 99"),
        (gj.groups.saving, "KIND", "x", "unknown kind"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            fit.save(path)
        with pytest.raises(ValueError, match=message):
            gj.load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_warnings_name_the_remedy():
    def text(fit):
        return " ".join(problems(fit))

    frame = simulate()[0]
    usual = text(made_up("hierarchical")[0])
    assert "draw_more" in usual
    assert not any(word in usual for word in ("limit", "normaliser", "scale=True"))
    assert "max_rank=6" in text(made_up("none", active=3)[0])
    few = frame.drop(index=[f"s{k}" for k in range(9)])
    assert "'$a to $b' sets that limit" in text(made_up("none", few, active=3)[0])
    assert "rank=2" in text(made_up("hierarchical", frame.iloc[:, 4:], active=3)[0])
    assert "'x1' is" in text(made_up("none", frame.assign(x1=100 * frame["x1"]))[0])


def test_what_a_fit_lacks_is_explained():
    fit = made_up(None)[0]
    for call, message in (
        (fit.concentrations, "hierarchical"),
        (fit.shared_axes, "no shared axes"),
        (fit.similarity, "one matrix"),
        (lambda: fit.predict("unseen"), "entries must be"),
        (lambda: fit.plot.axes(3), r"among \[1, 2\]"),
        (lambda: made_up("none")[0].similarity(rank=13), "only 12 sample axes"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_labels_stay_text_in_reports_and_plots():
    fit = made_up("hierarchical")[0]
    assert "noise[<b>]" in repr(fit)
    assert "<b>" not in fit._repr_html_()
    (panel,) = fit.plot.axes(2)
    assert [text.get_text() for text in panel.get_legend().get_texts()] == [*SIZES, "shared"]
    np.testing.assert_allclose(panel.lines[2].get_ydata(), fit.axes().loc["_c", 2])
    panel.figure.canvas.draw()  # The first column's name is not valid mathematics.
    line = fit.plot.singular_values().lines[1]
    np.testing.assert_allclose(line.get_ydata(), fit.singular_values()["mean"][:, 2])
    np.testing.assert_allclose(fit.plot.concentrations().lines[0].get_ydata(), [900, 40])


def test_many_columns_get_a_heat_map_in_order_of_the_shared_axis():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 50))).assign(site=[0, 1] * 10)
    fit = made_up("hierarchical", frame)[0]
    image = fit.plot.axes(1)[0].images[0].get_array()
    np.testing.assert_allclose(image[0], np.sort(fit.shared_axes()[1]))
    assert image.shape == (3, 50)


def test_similarity_plots_compare_fits_of_the_same_data():
    fit, other = made_up("hierarchical")[0], made_up("complete")[0]
    panel = fit.plot.similarity([other], draws=10)[0]
    labels = [text.get_text() for text in panel.get_legend().get_texts()]
    assert labels == ["hierarchical pooling", "complete pooling", "observed"]
    assert panel.lines[0].get_xdata()[0] == fit.similarity(draws=1).observed["axes"]
    scaled = dataclasses.replace(other, data=made_up("complete", scale=True)[0].data)
    with pytest.raises(ValueError, match="different data"):
        fit.plot.similarity([scaled], draws=2)


@pytest.mark.parametrize("pooling", ["hierarchical", None])
def test_a_dimension_of_zero_works_everywhere(pooling):
    fit = made_up(pooling, active=0)[0]
    assert fit.dimension_probabilities()[0] == 1
    assert fit.axes().shape[1] == fit.scores().shape[1] == 0
    assert not fit.signal(add_centres=False).any(axis=None)
    assert "inferred, up to 3" in repr(fit)
    panels = [fit.plot()[0], fit.plot.singular_values()]
    if pooling:
        panels.append(fit.plot.concentrations())
        assert fit.similarity(draws=2, redraw_axes=True).rank == 1
    assert all("No dimension" in panel.texts[0].get_text() for panel in panels)
