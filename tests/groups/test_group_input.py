import numpy as np
import pandas as pd
import polars as pl
import pytest
from groups.examples import COLUMNS, SIZES, made_up, simulate
from scipy import sparse

import glnem_jax as gj
from glnem_jax.groups.modelling import bind, count_slots
from glnem_jax.groups.standardising import standardise
from glnem_jax.groups.table import read_groups, read_matrix

FRAME = simulate()[0]
SMALL = FRAME["site"] == "$a to $b"


def changed(rows, columns, value):
    frame = FRAME.copy()
    frame.loc[rows, columns] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.rename(columns={"site": "Site"}), {}, "no column 'site'.*Did you mean 'Site'"),
        (FRAME.assign(note="a"), {}, "'note' has the type.*columns="),
        (FRAME.assign(z=1j), {}, "'z' has the type complex"),
        (FRAME, {"columns": ["x1", "site"]}, "holds the groups"),
        (FRAME, {"columns": ["x1", "x1"]}, "columns share a label: 'x1'"),
        (FRAME, {"columns": "x1"}, "1 column"),
        (FRAME.rename(index={"s1": "s2"}), {}, "rows share a label: 's2'"),
        (changed("s3", "x2", -np.inf), {}, "row 's3' of the column 'x2'"),
        (changed("s3", "site", None), {}, "no group for 1 row: 's3'"),
        (changed("s3", "site", " "), {}, "no group for 1 row: 's3'"),
        (changed("s3", "site", "_c "), {}, "two ways"),
        (changed(["s3", "s4"], "site", "d"), {}, "at least 3 rows.*'d' has 2 rows"),
        (FRAME.assign(site=1), {}, "1 group.*fit_svd"),
        (FRAME.iloc[:0], {}, "0 groups"),
        (changed("s3", COLUMNS, np.nan), {}, "missing in 1 row: 's3'"),
        (FRAME.assign(x2=None), {}, "missing in 1 column: 'x2'"),
        (changed(SMALL, "x2", np.nan), {}, "every entry of 'x2' is missing"),
        (changed(SMALL, COLUMNS, 0.1), {}, "Nothing varies in the group"),
        (FRAME.assign(x2=0.1), {"scale": True}, "no spread: 'x2'"),
        (FRAME, {"rank": 13}, "at most 12, not 13, as there are 12 columns"),
        (FRAME.drop(index=["s0", "s1", "s2"]), {"rank": 11}, "at most 10.*has 11 rows"),
        (FRAME, {"rank": 0}, "rank must be a whole number"),
        (FRAME, {"max_rank": 2.5}, "max_rank must be a whole number"),
        (FRAME, {"pooling": "partial"}, "'none', 'hierarchical', 'complete'"),
    ],
)
def test_bad_tables_are_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        gj.fit_groups(frame, "site", **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gj.fit_groups("data.csv", "site"), TypeError, "read_csv"),
        (lambda: gj.fit_groups(FRAME, FRAME["site"]), TypeError, "name of a column"),
        (lambda: gj.fit_groups(FRAME, "site", centre="no"), TypeError, "True or False"),
        (lambda: gj.fit_groups(FRAME, "site", draws=10**10), MemoryError, "GB.*fewer draws"),
        (lambda: gj.fit_svd(np.ones(5)), TypeError, "two axes"),
        (lambda: gj.fit_svd(sparse.eye(5)), TypeError, "toarray"),
        (lambda: gj.fit_svd(FRAME), ValueError, "'site' has the type"),
        (lambda: gj.fit_svd(np.ones((5, 5))), ValueError, "Nothing varies in the matrix"),
        (lambda: gj.fit_svd(np.arange(30).reshape(5, 6)), ValueError, "exactly 2.*no noise"),
    ],
)
def test_bad_calls_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_other_containers_give_the_same_table():
    expected = read_groups(FRAME, "site", None)
    for frame in (
        pl.from_pandas(FRAME),
        FRAME.convert_dtypes(),
        FRAME.astype({"site": "category"}),
    ):
        table = read_groups(frame, "site", None)
        np.testing.assert_array_equal(table.values, expected.values)
        assert table.groups[table.codes].tolist() == FRAME["site"].tolist()
    masked = np.ma.array(np.nan_to_num(expected.values), mask=np.isnan(expected.values))
    np.testing.assert_array_equal(read_matrix(masked).values, expected.values)
    np.testing.assert_array_equal(read_matrix([[1, None], [2, 3]]).values, [[1, np.nan], [2, 3]])


def test_categories_order_the_groups_and_unused_ones_are_left_out():
    order = ["_c", "unused", "<b>", "$a to $b"]
    table = read_groups(FRAME.astype({"site": pd.CategoricalDtype(order)}), "site", None)
    assert table.groups.tolist() == ["_c", "<b>", "$a to $b"]


def test_an_inferred_rank_leaves_room_for_noise():
    table = read_groups(FRAME.drop(index=[f"s{k}" for k in range(9)]), "site", None)
    assert [count_slots(table, centre, None, 10) for centre in (True, False)] == [3, 4]


def test_complete_groups_become_contrasts_with_the_same_scatter():
    data = standardise(read_groups(FRAME, "site", None), True, False, 2)
    assert [len(matrix) for matrix in data.modelled] == [13, 40, 29]
    contrasts, size = data.modelled[0], SIZES["$a to $b"]
    scatter = (size - 1) * FRAME.loc[SMALL, COLUMNS].cov()
    np.testing.assert_allclose(contrasts.T @ contrasts, scatter, atol=1e-9)
    restored = data.to_rows(data.outcome().swapaxes(1, 2)).T + data.centres[data.table.codes]
    np.testing.assert_allclose(restored, FRAME[COLUMNS])


def test_centres_allow_for_the_signal_in_missing_entries():
    frame, truth = simulate()
    rows = frame["site"] == "<b>"
    centres = standardise(read_groups(frame, "site", None), True, False, 3).centres[1]
    full, plain = truth["full"][rows].mean(), frame.loc[rows, COLUMNS].mean()
    assert np.linalg.norm(centres - full) < 0.7 * np.linalg.norm(plain - full)


def test_scaling_removes_the_units_of_columns():
    frames = FRAME, FRAME.assign(x1=1e9 * FRAME["x1"] + 1e10)
    first, second = (standardise(read_groups(x, "site", None), True, True, 2) for x in frames)
    np.testing.assert_allclose(first.outcome(), second.outcome(), atol=1e-8)


def test_the_prior_reaches_the_level_of_uncentred_data():
    frame = (FRAME[COLUMNS] + 1000).assign(site=0)
    fit = made_up(None, frame, centre=False)[0]
    largest = np.linalg.norm(frame[COLUMNS].fillna(1000), 2)
    assert bind(fit.model, fit.data).scales.slab == pytest.approx(largest / 4, rel=0.01)
