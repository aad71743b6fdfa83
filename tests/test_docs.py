"""The examples in the README and the manual run as they stand."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import glnem_jax as gj
from glnem_jax.model import ssibp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = {"architecture", "coming-from", "data", "families", "formulas", "large", "model"}


FITS = {}


def shared_fit(formula, network, fit=gj.fit, **options):
    """Several pages start from the README's fit, so it is made once."""
    if formula != "y ~ 1" or options != {"family": "bernoulli", "seed": 0}:
        return fit(formula, network, **options)
    key = network.dyads.to_csv()
    if key not in FITS:
        FITS[key] = fit(formula, network, **options)
    return FITS[key]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem not in QUICK))
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gj, "fit", shared_fit)
    plt.switch_backend("agg")
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    plt.close("all")
    assert names["gj"] is gj


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    members = [name for name in dir(gj.Fit) if not name.startswith("_") and name != "from_run"]
    names = [*gj.__all__, *gj.core.__all__, *members]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_docstring_example():
    assert doctest.testmod(ssibp) == (0, 2)
