import pytest

from glnem_jax.data import Network, build_design, is_plain_formula


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ .",
        "y ~ sender(x) + C(receiver(g))",
        "np.log1p(y) ~ 0 + a * b + offset(log(t)) + I(-x**2 >= 1.5)",
        "y ~ nodesum(scale(`GDP (USD)`)) + match(g):poly(x, degree=2) + `a b`",
        "y ~ C(g, Treatment('rail'), levels=['rail', 'road'])",
    ],
)
def test_plain(formula):
    assert is_plain_formula(formula)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ mine(x)",
        "y ~ np.load(x)",
        "y ~ I(x.values)",
        "y ~ {x[0]}",
        "y ~ I(lambda: x)",
        "y ~ I([v for v in x])",
        "y ~ I(f'{x}')",
        "y ~ scale(x, _state=z)",
        "y ~ scale(x, **z)",
        "y ~ scale(x == 'a\"b')",
        "y ~ I(__builtins__)",
        "y ~ (",
        "",
    ],
)
def test_not_plain(formula):
    assert not is_plain_formula(formula)


@pytest.mark.parametrize("formula", ["scale(print(1)) ~ x", "{print(1)()} ~ x", "y ~ print(1)"])
def test_asking_runs_nothing(formula, capsys):
    assert not is_plain_formula(formula)
    assert capsys.readouterr().out == ""


def test_text_from_data_is_never_evaluated(dyads, capsys):
    table = dyads.replace({"a": "print(1)", "sea": "{print(2)}"}).rename(columns={"x": "print(3)"})
    design = build_design("y ~ .", Network.from_dyads(table))
    design.new_pairs(table)
    assert design.terms == ("Intercept", "print(3)", "kind[T.road]", "kind[T.{print(2)}]")
    assert capsys.readouterr().out == ""


def test_a_name_in_backticks_cannot_be_pasted_into_text():
    name = "'+print()+'"
    assert not is_plain_formula(f"y ~ `{name}` + I(x == '_quoted_{name.encode().hex()}_')")
