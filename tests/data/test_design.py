import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glnem_jax.data import Network, build_design

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def design(dyads, nodes):
    """Build a design from the example tables, as they are when it is called."""

    def design(formula, **options):
        return build_design(formula, Network.from_dyads(dyads, nodes=nodes), **options)

    return design


def test_terms_keep_the_formulas_order(design, dyads):
    result = design("y ~ 0 + offset(log(x)) + x:kind + I(x > 3) + 1 + offset(x)")
    assert result.terms == ("Intercept", "x:kind[rail]", "x:kind[road]", "x:kind[sea]", "I(x > 3)")
    assert_allclose(result.pairs.offset, np.log(dyads["x"]) + dyads["x"])
    assert (result.outcome_name, result.has_intercept) == ("y", True)
    assert result.describe_pair(1) == "('a', 'c')"
    assert result.pairs.source.dtype == np.int32
    assert design("y ~ 0").pairs.covariates.shape == (15, 0)
    assert design("y ~ .").terms == design("y ~ x + kind").terms


def test_node_terms(design, nodes):
    result = design("y ~ 0 + nodesum(age) + absdiff(scale(age)) + product(log(age)) + match(team)")
    age, team = nodes["age"].to_numpy(), nodes["team"].to_numpy()
    i, j = result.pairs.source, result.pairs.target
    expected = [
        age[i] + age[j],
        abs(age[i] - age[j]) / age.std(ddof=1),
        np.log(age[i]) * np.log(age[j]),
        team[i] == team[j],
    ]
    assert_allclose(result.pairs.covariates.T, expected)


def test_dyad_column_does_not_shadow_a_node_column(design, dyads):
    dyads["age"] = dyads["x"]
    assert design("y ~ nodesum(age)").pairs.covariates[0, 1] == 56
    with pytest.raises(ValueError, match="Rename"):
        design("y ~ age + nodesum(age)")


def test_large_integers_do_not_wrap_around(design, dyads):
    dyads["x"] = np.arange(1, 16) * 10**10
    assert design("y ~ I(x**2)").pairs.covariates[0, 1] == 1e20


def test_empty_outcome_is_unobserved_and_still_coded(design, dyads):
    dyads.loc[[0, 1, 2], "y"] = np.nan
    dyads.loc[0, "x"], dyads.loc[1, "x"], dyads.loc[2, "kind"] = 1000, np.nan, "air"
    result = design("y ~ scale(x) + kind")
    used = dyads["x"][3:]
    assert result.terms == ("Intercept", "scale(x)", "kind[T.road]", "kind[T.sea]")
    assert_allclose(result.pairs.covariates[0], [1, (1000 - used.mean()) / used.std(), 1, 0])
    assert np.isnan(result.pairs.covariates[1:3]).all()
    assert (result.counts["used"], result.counts["unobserved"]) == (12, 3)
    assert len(result.pairs.take(~np.isnan(result.pairs.outcome))) == 12


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("x", np.nan),
        ("x", np.inf),
        ("I(x > 3)", np.nan),
        ("log(x)", 0),
        ("scale(log(x))", 0),
        ("poly(log(x), 2)", 0),
        ("bs(log(x), df=4)", 0),
        ("offset(log(x))", 0),
    ],
)
def test_missing_or_infinite_covariate(design, dyads, term, value):
    dyads.loc[[1, 4], "x"] = value
    with pytest.raises(ValueError, match=r"2 of 15 observed pairs.*\('a', 'c'\).*missing='drop'"):
        design(f"y ~ {term}")
    dropped = design(f"y ~ {term}", missing="drop")
    assert (dropped.counts["used"], dropped.counts["dropped for missing covariates"]) == (13, 2)
    dyads.loc[[1, 4], "y"] = np.nan
    unobserved = design(f"y ~ {term}")
    assert_array_equal(dropped.pairs.outcome, unobserved.pairs.outcome)
    assert_array_equal(dropped.pairs.covariates, unobserved.pairs.covariates)


@pytest.mark.parametrize("term", ["nodesum(scale(age))", "match(age > 30)"])
def test_missing_node_covariate(design, nodes, term):
    nodes.loc[2, "age"] = np.nan
    with pytest.raises(ValueError, match="'age' on 5 pairs, such as those of the node 'c'"):
        design(f"y ~ {term}")
    assert design(f"y ~ {term}", missing="drop").counts["used"] == 10


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ knd", "Unknown column 'knd'. Did you mean 'kind'.*'y', 'x', 'kind'.*'age', 'team'"),
        ("trade ~ x", "Unknown column 'trade'"),
        ("y ~ np.log(size)", "Unknown column 'size'"),
        ("y ~ scale", "Unknown column 'scale'"),
        ("y ~ age", r"node column.*nodesum\(age\)"),
        ("y ~ nodesum(x)", "'x' is a dyad column"),
        ("y ~ nodesum(team)", "needs numbers"),
        ("y ~ ln(x)", "'ln' is not defined"),
        ("y ~ y", "also a covariate"),
        ("x + kind", "outcome ~ terms"),
        ("y + x ~ kind", "one outcome"),
        ("y ~ (x", "cannot be parsed"),
        ("y ~ kind:offset(x)", "term of its own"),
        ("y ~ I(x - x.rank())", "depends on the other rows"),
        ("log(y) ~ x", r"not finite for 4 of the pairs.*\('a', 'b'\)"),
        ("kind ~ x", r"'road' for the pair \('a', 'b'\).*ordered pandas Categorical"),
        ("y ~ kind + x + I(3 - x)", r"'I\(3 - x\)' is a linear function of 'x'\."),
        ("y ~ x + I(0 * x + 0.1)", r"Constant.*'I\(0 \* x \+ 0.1\)'"),
        ("y ~ C(x > 0)", r"Constant.*'C\(x > 0\)'"),
        ("y ~ scale(0 * x)", "constant column"),
    ],
)
def test_formulas_that_are_refused(design, formula, message):
    with pytest.raises(ValueError, match=message):
        design(formula)


def test_directed_terms_need_two_sides(design):
    with pytest.raises(ValueError, match=r"sender\(\) needs a directed.*nodesum"):
        design("y ~ sender(age)")


def test_collinearity_is_judged_on_the_pairs_used(design, dyads):
    dyads["z"] = dyads["x"].where(dyads.index > 0, 0)
    design("y ~ x + z")
    dyads.loc[0, "y"] = np.nan
    with pytest.raises(ValueError, match="collinear on the 14 pairs"):
        design("y ~ x + z")


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(design, dyads, unit, shift):
    dyads["z"] = dyads["x"] * unit + shift
    dyads["y"] += 1e12
    result = design("y ~ z + kind")
    assert result.node_averaged_rank() == design("y ~ x + kind").node_averaged_rank() == 4
    assert_array_equal(result.pairs.outcome, dyads["y"])
    with pytest.raises(ValueError, match="'x' is a linear function of 'z'"):
        design("y ~ z + x")


def test_node_averaged_rank_sees_balanced_groups(design, nodes):
    assert design("y ~ match(team)").node_averaged_rank() == 2
    nodes["team"] = ["red", "blue"] * 3
    assert design("y ~ match(team)").node_averaged_rank() == 1


def test_kinds_of_outcome(design, dyads):
    counts = dyads["y"].to_numpy(copy=True)
    levels = ("none", "low", "mid", "top")
    dyads["y"] = pd.Categorical.from_codes(counts.astype(int), levels, ordered=True)
    result = design("y ~ x")
    assert result.outcome_levels == levels
    assert_array_equal(result.pairs.outcome, counts)
    assert result.new_pairs(dyads.head(1).assign(y="mid")).outcome == [2]
    dyads["y"] = counts > 0
    assert_array_equal(design("y ~ x").pairs.outcome, counts > 0)
    dyads["y"] = np.where(counts == 3, np.nan, counts)
    assert_array_equal(design("I(y > 0) ~ x").pairs.outcome[:4], [0, 1, 1, np.nan])


def test_ordinal_edge_list_needs_a_zero_level(dyads):
    edges = dyads[dyads["y"] > 0]
    ordinal = edges.astype({"y": pd.CategoricalDtype([-1, 0, 1, 2, 3], ordered=True)})
    design = build_design("y ~ 1", Network.from_edges(ordinal))
    assert_array_equal(design.pairs.outcome, dyads["y"] + 1)
    with pytest.raises(ValueError, match="not a level of 'y'"):
        build_design("y ~ 1", Network.from_edges(edges.astype({"y": "category"})))


def test_trials(design, dyads):
    dyads["n"] = 5.0
    result = design("y ~ x", trials="n")
    assert_array_equal(result.pairs.take(np.array([2, 0])).trials, [5, 5])
    assert result.new_pairs(dyads.head(1).assign(n=9)).trials == [9]
    dyads.loc[3, "n"] = np.nan
    with pytest.raises(ValueError, match="'n' on 1 pair"):
        design("y ~ x", trials="n")


def test_context(design, dyads):
    context = {"twice": lambda x: 2 * x, "np": np, "x": None, "z": np.arange(15)}
    result = design("y ~ twice(x)", context=context)
    assert_array_equal(result.pairs.covariates[:, 1], 2 * dyads["x"])
    assert result.uses_context
    assert not design("y ~ np.log(x)", context=context).uses_context
    with pytest.raises(ValueError, match="Unknown column 'z'"):
        design("y ~ z", context=context)


def test_new_pairs_use_the_stored_coding(design, dyads, tmp_path):
    dyads["zone"] = dyads.index % 2 + 1
    result = design("y ~ poly(x, 2) + kind + C(zone) + absdiff(scale(age)) + offset(x)")
    assert "C(zone)[T.2]" in result.terms
    rows = [9, 3, 3]
    dyads.iloc[rows].drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    new = result.new_pairs(tmp_path / "new.csv")
    assert_allclose(new.covariates, result.pairs.covariates[rows])
    assert_array_equal(new.offset, result.pairs.offset[rows])
    assert np.isnan(new.outcome).all()
    assert_array_equal(result.new_pairs(dyads).outcome, dyads["y"])


def test_new_pairs_with_changed_nodes(design, dyads, nodes):
    result = design("y ~ nodesum(center(age)) + match(team)")
    changed = pd.DataFrame({"node": ["b"], "age": [45], "team": ["red"]})
    new = result.new_pairs(dyads.head(1), nodes=changed)
    assert_allclose(new.covariates, [[1, 66 - 2 * nodes["age"].mean(), 1]])
    assert_allclose(result.new_pairs(dyads).covariates, result.pairs.covariates)
    with pytest.raises(ValueError, match=r"Unknown node columns.*'Age'"):
        result.new_pairs(dyads, nodes=changed.rename(columns={"age": "Age"}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "air"}, "level 'air'.*'rail', 'road', 'sea'"),
        ({"zone": 7}, r"'C\(zone\)' has the level '7'"),
        ({"target": "z"}, "Unknown node labels in the new pairs: 'z'"),
        ({"target": "a"}, "self pair"),
        ({"target": "f"}, "impossible"),
        ({"x": "far"}, "'x' holds 'far'"),
        ({"x": np.nan}, "missing or infinite"),
    ],
)
def test_new_pairs_that_are_refused(dyads, change, message):
    dyads["zone"] = dyads.index % 2
    network = Network.from_dyads(dyads, impossible=[("a", "f")])
    with pytest.raises(ValueError, match=message):
        build_design("y ~ x + kind + C(zone)", network).new_pairs(dyads.head(1).assign(**change))


def test_new_pairs_need_the_covariates(design, dyads):
    with pytest.raises(ValueError, match="no column 'x' in the new pairs"):
        design("y ~ x").new_pairs(dyads.drop(columns="x"))


@pytest.mark.parametrize("name", ["a b c", "x", "o", "class", "it's", "a_b", "2020"])
def test_any_name_in_backticks(dyads, name):
    network = Network.from_dyads(dyads.assign(**{"a b": 2 * dyads["x"], name: dyads["x"]}))
    term = f"exp(`{name}` * `{name}` / `a b`)"
    design = build_design(f"y ~ {term}", network)
    assert design.terms == ("Intercept", term)
    np.testing.assert_allclose(design.pairs.covariates[:, 1], np.exp(dyads["x"] / 2))


def test_a_dot_leaves_out_an_outcome_in_backticks(dyads):
    network = Network.from_dyads(dyads.rename(columns={"y": "a b", "x": "a b c"}))
    assert build_design("log(1 + `a b`) ~ . - `kind`", network).terms == ("Intercept", "a b c")
