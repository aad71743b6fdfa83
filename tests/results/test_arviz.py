import dataclasses
from pathlib import Path

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from results.examples import LABELS, assert_same_draws, fit_at, made_up, symmetric
from scipy import stats

import glnem_jax as gj

FIXTURES = Path(__file__).parent / "fixtures"
# ArviZ warns about constant variables, such as an eigenvalue that is never active.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_layout(short):
    posterior = short.idata["posterior"]
    assert type(short.idata).__name__ == "DataTree"
    assert posterior["term"].values.tolist() == ["Intercept", "distance", "nodesum(size)"]
    assert posterior["node"].values.tolist() == LABELS
    axes = {"beta": ["term"], "dimension": [], "eigenvalues": ["rank"], "node_scale": []}
    axes |= {"positions": ["node", "rank"], "node_effects": ["node"]}
    for name, own in axes.items():
        assert posterior[name].dims == ("chain", "draw", *own)
    assert ((posterior["eigenvalues"] != 0).sum("rank") == posterior["dimension"]).all()
    np.testing.assert_array_equal(
        posterior["positions"].sel(node="007"), short.draws.parameters.vectors[..., 1]
    )
    assert {"diverging", "total_log_likelihood"} <= set(short.idata["sample_stats"])
    assert short.idata["observed_data"]["outcome"].size == 274


def test_defaults_work_and_agree_with_the_summary(fitted):
    ours = fitted.summary().loc["beta[distance]"]
    assert "beta[distance]" in az.summary(fitted.idata).index
    assert az.rhat(fitted.idata)["beta"].sel(term="distance").item() == pytest.approx(ours["rhat"])
    ess = az.ess(fitted.idata)["beta"].sel(term="distance").item()
    assert ess == pytest.approx(ours["ess"], rel=0.01)
    az.plot_trace(fitted.idata)


@pytest.mark.parametrize("max_rank", [0, 10])
def test_defaults_work_with_many_nodes_and_no_dimension(max_rank):
    network = gj.Network.from_adjacency(symmetric(np.arange(3600).reshape(60, 60) % 7 % 3))
    fit = fit_at(network, [0.0], {"cutpoints": [0.0, 1.0]}, family="ordinal", max_rank=max_rank)
    for function in (az.summary, az.rhat, az.plot_trace, az.extract):
        function(fit.idata)
    assert fit.idata["posterior"]["eigenvalues"].shape == ((4, 500, 10) if max_rank else (0,))


@pytest.mark.parametrize(("formula", "beta", "rank"), [("y ~ 1", [0], 0), ("y ~ 0", [], 1)])
def test_empty_arrays_are_extracted_saved_and_loaded(formula, beta, rank, tmp_path):
    network = gj.Network.from_adjacency(np.arange(25).reshape(5, 5) % 3, directed=True)
    fit = fit_at(network, beta, formula=formula, family="poisson", rank=rank, draws=5)
    fit.save(tmp_path / "fit.nc")
    core = gj.to_arviz(fit.draws, structure=fit.model.structure)
    for idata in (fit.idata, core, az.from_netcdf(tmp_path / "fit.nc")):
        assert az.extract(idata, keep_dataset=True)["dimension"].shape == (20,)
    assert_same_draws(gj.load(tmp_path / "fit.nc"), fit)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.nc")), ids=lambda path: path.stem)
def test_editing_the_arviz_data_leaves_the_fit_alone(path):
    fit, untouched = gj.load(path), gj.load(path)
    for group in fit.idata.children.values():
        for name, array in group.variables.items():
            if array.dtype.kind == "f" and name not in group.dims:
                array.values[...] = 7
    assert_same_draws(fit, untouched)
    assert fit.to_arviz().identical(untouched.idata)


def test_loo_matches_the_conjugate_answer_and_compare_ranks():
    random = np.random.default_rng(0)
    grid = symmetric(random.poisson(3, (8, 8)))
    y, fit = (
        grid[np.triu_indices(8, 1)],
        fit_at(gj.Network.from_adjacency(grid), [0], family="poisson"),
    )
    means, data = random.gamma(y.sum(), 1 / len(y), (4, 500, 1)), {}
    for name, factor in {"wrong": 3, "right": 1}.items():
        parameters = dataclasses.replace(fit.draws.parameters, beta=np.log(factor * means))
        other = dataclasses.replace(fit, draws=made_up(parameters, random))
        data[name] = other.to_arviz(log_likelihood=True, draws=250)
    assert data["right"]["posterior"].sizes["draw"] == 250
    loo, expected = az.loo(data["right"]), stats.nbinom.logpmf(y, y.sum() - y, 1 - 1 / len(y)).sum()
    assert loo.elpd == pytest.approx(expected, abs=0.2)
    assert az.compare(data).index.tolist() == ["right", "wrong"]


def test_replicates_are_aligned_apart_and_are_not_chains(short):
    p = short.draws.parameters
    other = dataclasses.replace(
        p, eigenvalues=p.eigenvalues[..., ::-1], vectors=-p.vectors[:, :, ::-1, ::-1]
    )
    other = dataclasses.replace(short.draws, parameters=other)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), short.draws, other, short.draws)
    idata = gj.to_arviz(batch, terms=list("abc"), nodes=LABELS)
    positions = idata["posterior"]["positions"]
    assert positions.dims == ("chain", "draw", "replicate", "node", "rank")
    assert az.rhat(idata)["beta"].sizes == {"replicate": 3, "term": 3}
    for index, draws in enumerate([short.draws, other]):
        alone = gj.to_arviz(draws)["posterior"]["positions"]
        np.testing.assert_array_equal(positions.sel(replicate=index), alone)
    with pytest.raises(ValueError, match="3 terms, but 1 labels"):
        gj.to_arviz(batch, terms=["a"])
