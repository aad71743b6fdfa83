"""New rows are read and coded as the fitted ones were."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glnem_jax.data import Network, build_design
from glnem_jax.data.future import read_future
from glnem_jax.data.transforms import TRANSFORMS
from glnem_jax.results.saved_design import SavedDesign, describe

pytestmark = pytest.mark.filterwarnings("error")

CONTEXT = {"pd": pd, "unit": lambda x: x / x.max()}
REUSED = {
    "np": "np.sqrt(x)",
    **{name: f"{name}(x)" for name in ("log", "log2", "log10", "exp", "exp2", "exp10", "I")},
    **{name: f"{name}(x)" for name in ("center", "scale", "standardize")},
    **{name: f"{name}(x, df=3, constraints='center')" for name in ("cc", "cr", "cs")},
    **{name: f"C(kind, {name})" for name in ("Poly", "Sum", "Helmert", "Diff")},
    "bs": "bs(x, df=4)",
    "poly": "poly(x, 2)",
    "C": "C(x > 3)",
    "contr": "C(kind, contr.sum)",
    "Treatment": "C(kind, Treatment('sea'))",
    "hashed": "0 + hashed(kind, levels=2)",
}


@pytest.fixture
def design(dyads, nodes):
    def design(formula, **options):
        return build_design(formula, Network.from_dyads(dyads, nodes=nodes), **options)

    return design


def restored(design, network=None, **facts):
    return SavedDesign.restore(describe(design) | facts, network or design.network, design.pairs)


def test_every_transform_is_accounted_for():
    assert set(TRANSFORMS) == {*REUSED, "lag", "Q"}


@pytest.mark.parametrize("term", REUSED.values())
def test_transforms_code_some_rows_as_they_did_all(design, dyads, term):
    result = design(f"y ~ {term}")
    assert_allclose(
        result.new_pairs(dyads.iloc[[7, 2]]).covariates, result.pairs.covariates[[7, 2]]
    )


@pytest.mark.parametrize(
    ("term", "rule"),
    [
        ("exp10(v / 100)", lambda new, old: 10 ** (new / 100)),
        ("v / np.max(v)", lambda new, old: new / old.max()),
        ("(v - v.mean()) / v.std()", lambda new, old: (new - old.mean()) / old.std()),
        ("v > np.median(v)", lambda new, old: 1.0 * (new > old.median())),
        ("center(v) * center(v)", lambda new, old: (new - old.mean()) ** 2),
        ("v.map(lambda each: max(each, 2))", lambda new, old: np.maximum(new, 2)),
        (
            "np.digitize(v, np.quantile(v, [0.3, 0.6]))",
            lambda new, old: np.digitize(new, old.quantile([0.3, 0.6])),
        ),
    ],
)
def test_what_a_term_learned_is_kept(design, dyads, nodes, term, rule):
    dyads["v"], nodes["v"] = dyads["x"], nodes["age"]
    new = dyads[:2].assign(v=[2.5, 90])
    found = design(f"y ~ I({term})").new_pairs(new).covariates
    assert_allclose(found[:, 1], rule(new["v"], dyads["v"]))

    changed = nodes.assign(v=[500, *nodes["v"][1:]])
    pairs = design(f"y ~ nodesum({term})").new_pairs(dyads, nodes=changed[:1])
    each = np.asarray(rule(changed["v"], nodes["v"]))
    assert_allclose(pairs.covariates[:, 1], each[pairs.source] + each[pairs.target])


def test_an_outcome_keeps_what_it_learned(design, dyads):
    assert design("I(y > y.mean()) ~ x").new_pairs(dyads[2:4]).outcome.tolist() == [1, 1]


@pytest.mark.parametrize("formula", ["y ~ I({})", "y ~ nodesum({})", "I({}) ~ 1"])
@pytest.mark.parametrize(
    "term",
    ["v.rank()", "np.cumsum(v)", "np.roll(v, 1)", "v - v.iloc[0]", "v / len(v)", "unit(v)"],
)
def test_terms_that_read_other_rows_are_refused(design, dyads, nodes, formula, term):
    dyads["v"], nodes["v"] = dyads["x"], nodes["age"]
    with pytest.raises(ValueError, match="depends on the other rows") as error:
        design(formula.format(term), context=CONTEXT)
    assert term in str(error.value)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x)", r"lag\(\) would take the row above"),
        ("nodesum(log(lag(age)))", r"lag\(\) would take the row above"),
        ("I(x.shift())", "depends on the other rows"),
        ("nodesum(age.diff())", "depends on the other rows"),
        ("pd.cut(x, 2)", "depends on the other rows"),
        ("I(x.groupby(kind).transform('mean'))", "depends on the other rows"),
        ("np.max(x)", "one value for each pair"),
        ("Q('x')", "backticks"),
    ],
)
def test_lags_and_the_like_are_refused(design, term, message):
    with pytest.raises(ValueError, match=message):
        design(f"y ~ {term}", context=CONTEXT, missing="drop")


def test_similar_names_learn_apart(design, dyads):
    names = ["a $", "a %", "a__"]
    for power, name in enumerate(names, 1):
        dyads[name] = dyads["x"] ** power
    result = design("y ~ 0 + center(`a $`) + center(`a %`) + center(a__)")
    assert_allclose(
        result.new_pairs(dyads[:2]).covariates, (dyads[names] - dyads[names].mean())[:2]
    )


def test_similar_names_in_one_term_stay_apart(design, dyads):
    dyads["a $"], dyads["a %"], dyads["a__"] = dyads["x"], 10, 100
    found = design("y ~ I(`a $` * `a %` + a__)").pairs.covariates[:, 1]
    assert_allclose(found, 10 * dyads["x"] + 100)


def test_a_spline_goes_on_beyond_the_fitted_range(design, dyads):
    dyads.loc[3, ["x", "y"]] = 6, np.nan
    pairs, x = design("y ~ bs(x, df=4)").pairs, dyads["x"].to_numpy()
    seen = ~np.isnan(pairs.outcome)
    weights = np.linalg.lstsq(pairs.covariates[seen], x[seen] ** 3)[0]
    assert pairs.covariates[3] @ weights == pytest.approx(6**3)
    with pytest.raises(ValueError, match="beyond"):
        design("y ~ bs(x, df=4, extrapolation='raise')")


@pytest.mark.parametrize(
    "terms",
    [
        "C(id)",
        "C(id % 40):C(id // 40)",
        "C(id % 600) + C(id % 601)",
        "poly(id, 10**9)",
        "bs(id, df=10**9)",
        "cr(id, 10**9)",
        "hashed(id, levels=10**9)",
        "C(id, levels=range(10**9))",
        "*".join(f"I(id + {k})" for k in range(30)),
        f"({'+'.join(f'I(id + {k})' for k in range(30))})**9",
    ],
    ids=lambda terms: terms[:25],
)
def test_too_many_columns(terms):
    i, j = np.triu_indices(60, 1)
    table = pd.DataFrame({"source": i, "target": j, "y": i % 2, "id": range(len(i))})
    with pytest.raises(ValueError, match="a formula may have 1,000"):
        build_design(f"y ~ {terms}", Network.from_dyads(table))


def test_columns_that_would_not_fit_in_memory(design, monkeypatch):
    monkeypatch.setattr("glnem_jax.machine.total_memory", lambda: 100)
    with pytest.raises(MemoryError, match="2 columns"):
        design("y ~ x")


def test_columns_are_counted_exactly(design, monkeypatch):
    formula = "y ~ kind * x + poly(x**2, 2) + match(team)"
    monkeypatch.setattr("glnem_jax.data.formula.MOST_COLUMNS", 9)
    assert len(design(formula).terms) == 9
    monkeypatch.setattr("glnem_jax.data.formula.MOST_COLUMNS", 8)
    with pytest.raises(ValueError, match="makes 9 columns"):
        design(formula)


@pytest.mark.parametrize(
    ("column", "message"),
    [("age", "nodes="), ("AGE", "nodes="), ("X", "not 'X'"), ("knid", "reads 'kind'")],
)
def test_a_column_that_would_be_ignored(design, dyads, column, message):
    result = design("y ~ x + kind + nodesum(age)")
    assert_array_equal(result.new_pairs(dyads.assign(note=1)).covariates, result.pairs.covariates)
    with pytest.raises(ValueError, match=message):
        result.new_pairs(dyads.assign(**{column: 1}))


def test_a_saved_fit_takes_the_columns_that_it_left_out(design, dyads, nodes):
    result = design("y ~ x + nodesum(age)")
    saved = restored(result, Network.from_dyads(dyads.iloc[:, :4], nodes=nodes[["node", "age"]]))
    assert_array_equal(saved.new_pairs(dyads, nodes=nodes).covariates, result.pairs.covariates)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        saved.new_pairs(dyads, nodes=nodes.rename(columns={"age": "ages"}))
    with pytest.warns(UserWarning, match="not 'ages'"):
        saved.new_pairs(dyads, nodes=nodes.assign(ages=1))


@pytest.mark.parametrize("formula", ["y ~ nodesum(age.rank())", "y ~ exp10(x)"])
def test_a_saved_term_that_is_now_read_otherwise_still_opens(design, dyads, formula):
    saved = restored(design("y ~ I(x**10)"), formula=formula).rebuild(formula, None)
    assert_allclose(saved.pairs.covariates[:, 1], dyads["x"] ** 10)
    with pytest.raises(ValueError, match="fit this model again"):
        saved.new_pairs(dyads)


@pytest.mark.parametrize("count", [-5, 2.5])
def test_trials_are_counts(design, dyads, count):
    dyads["n"] = 5
    with pytest.raises(ValueError, match=rf"'n' is {count} for the pair \('a', 'b'\)"):
        design("y ~ x", trials="n").new_pairs(dyads.assign(n=count))


def test_the_networks_names_for_the_ends_are_remembered(dyads):
    own = dyads.rename(columns={"source": "to", "target": "from"})
    arrays = Network.from_dyads(own, source="from", target="to", directed=True).to_arrays()
    design = build_design("y ~ x", network := Network.from_arrays(arrays))
    assert_array_equal(design.new_pairs(own).target, np.triu_indices(6, 1)[0])
    assert_array_equal(
        design.new_pairs(network.dyads).keys,
        design.new_pairs(own).keys[own.sort_values(["from", "to"]).index],
    )

    header = json.loads(arrays["header"].item())
    del header["end_names"]
    older = Network.from_arrays(arrays | {"header": np.array([json.dumps(header)])})
    assert len(build_design("y ~ x", older).new_pairs(dyads)) == len(dyads)

    swapped = Network.from_dyads(dyads, source="target", target="source", directed=True)
    with pytest.warns(UserWarning, match="other way round"):
        pairs = build_design("y ~ x", swapped).new_pairs(dyads)
    assert_array_equal(pairs.target, np.triu_indices(6, 1)[0])


def ordered(times, levels):
    return pd.Categorical(times, levels, ordered=True)


def future(dyads, times, asked, **columns):
    """The pair (a, b) at the times `asked`, after a network at `times`."""
    table = dyads.rename(columns={"source": "i", "target": "j"})
    table = table.merge(pd.DataFrame({"time": times}), "cross")
    design = build_design("y ~ x", Network.from_dyads(table, source="i", target="j", time="time"))
    rows = pd.DataFrame({"i": "a", "j": "b", "time": asked, **columns})
    return read_future(design, rows, None, None, None).asked


SEASONS = ["spring", "summer", "autumn", "winter"]
FIRST_SEASONS = ordered(SEASONS[:2], SEASONS)


def test_a_forecast_carries_a_covariate_only_if_nothing_could_be_it(dyads):
    assert future(dyads, [1, 2], [3], kind="sea").covariates[0, 1] == dyads["x"][0]
    assert future(dyads, [1, 2], [3], x=9, note="").covariates[0, 1] == 9
    with pytest.raises(ValueError, match=r"not read 'distance'.*'x' would keep"):
        future(dyads, [1, 2], [3], distance=9)


@pytest.mark.parametrize(
    ("times", "asked", "steps"),
    [
        ([2019, 2020], [2030], [10]),
        ([202001, 202002], [202005], [3]),
        ([201901, 202001], [202201], [2]),
        ([2020.25, 2020.5], [2021.25], [3]),
        (["2020-11", "2020-12"], ["2021-01"], [1]),
        (["wave 1", "wave 2"], ["wave 4", "wave 3"], [2, 1]),
        (FIRST_SEASONS, ordered(["winter"], SEASONS), [2]),
        (FIRST_SEASONS, ["+2"], [2]),
    ],
)
def test_later_times_are_placed(dyads, times, asked, steps):
    assert (future(dyads, times, asked).layer + 1).tolist() == steps


@pytest.mark.parametrize(
    ("times", "asked", "message"),
    [
        (["2020-01-01", "2020-02-01"], ["1/1/2019"], "cannot be placed"),
        (["2020Q1", "2020Q2"], [2019], "cannot be placed"),
        (["wave 1", "wave 2"], ["Wave 2"], "cannot be placed"),
        ([1, 2], ["next"], "cannot be placed"),
        (FIRST_SEASONS, ["Summer"], "cannot be placed"),
        (ordered(SEASONS[1:3], SEASONS), ordered(["spring"], SEASONS), "after 'autumn'"),
        ([202011, 202012], [202101], "202101.*89 steps.*look like dates"),
        ([20200130, 20200131], [20200201], "look like dates"),
        ([20201101, 20201201], [20210101], "look like dates"),
        ([20203, 20204], [20211], "look like dates"),
        ([2020.3, 2020.4], [2021.1], "look like dates"),
    ],
)
def test_times_that_cannot_be_placed(dyads, times, asked, message):
    with pytest.raises(ValueError, match=message):
        future(dyads, times, asked)
