"""The front door on one device: its table, its failures, its saved batches and its checks."""

import dataclasses
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from results.full_disk import full_disk
from studies.examples import (
    RECIPE,
    REPLICATES,
    SHORT,
    TINY,
    as_numpy,
    assert_alike,
    assert_same,
    gaussian_design,
    run,
    with_generator,
)

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.studies import METHODS, Design, RankScan, load, running, summarise
from glnem_jax.studies.design import DATA, inspect, stream
from glnem_jax.studies.placement import Resources, fit_bytes, lay_out
from glnem_jax.studies.programs import _compiled
from glnem_jax.studies.settings import Recipe
from glnem_jax.studies.store import Store


@pytest.fixture
def batches(monkeypatch):
    """The replicates of each batch that runs."""
    seen, run_batch = [], running.run_batch

    def watched(batch, resources):
        seen.append(batch.replicates)
        return run_batch(batch, resources)

    monkeypatch.setattr(running, "run_batch", watched)
    return seen


def test_each_row_describes_its_own_network(reference, programs):
    assert list(reference["replicate"]) == list(range(REPLICATES))
    assert set(reference["rows"]) == {12}
    pairs, messages = np.triu_indices(12, 1), set()
    for row in reference.itertuples():
        data, truth = as_numpy(programs.generate(stream(TINY, 0, row.replicate, DATA)))
        y, x = data.outcome[pairs], data.covariates[0][pairs]
        if not np.isfinite(x).all():
            assert row.status == "failed"
            assert ("An outcome is not" if np.isinf(y).any() else "not finite") in row.message
            messages.add(row.message)
            continue
        assert (row.status, row.dimension, row.true_dimension) == ("ok", 1, 1)
        assert row.true_probability > 0.5
        assert 10 < row.ess <= row.parameter_ess
        assert max(row.beta_error, row.eigenvalue_error, row.vector_error, row.latent_error) < 0.1
        assert row.coverage == (row.covered_0 + row.covered_1) / 2
        # Least squares, alternating between the coefficients and a rank-one term.
        terms, latent = np.c_[np.ones(len(x)), x], 12 * np.outer(*truth.vectors[[0, 0]])
        for _ in range(50):
            beta, grid = np.linalg.lstsq(terms, y - latent[pairs])[0], np.zeros((12, 12))
            grid[pairs] = y - terms @ beta
            centre = np.eye(12) - 1 / 12
            filled = grid + grid.T + np.diag(np.diag(latent))
            values, vectors = np.linalg.eigh(centre @ filled @ centre)
            latent = values[-1] * np.outer(vectors[:, -1], vectors[:, -1])
        distance = np.linalg.norm(beta - truth.beta) / np.linalg.norm(truth.beta)
        assert row.beta_error**0.5 == pytest.approx(distance, abs=0.015)
    assert len(messages) == 2


def test_a_design_gives_back_the_network_of_a_replicate(programs):
    with jax.enable_x64(True):
        data, _ = TINY.replicate(5, seed=3)
    np.testing.assert_array_equal(
        data.outcome, programs.generate(stream(TINY, 3, 5, DATA))[0].outcome
    )
    other = dataclasses.replace(TINY, name="other")
    keys = [stream(d, seed, r, DATA) for d in (TINY, other) for seed in (0, 1) for r in (0, 1)]
    assert len(np.unique(keys, axis=0)) == 8


def test_the_summary_counts_a_failure_as_wrong(reference):
    summary, good = summarise(reference).loc["tiny", "ssibp"], reference.query("status == 'ok'")
    assert summary["replicates"] == REPLICATES
    assert summary["failed"] == REPLICATES - len(good) > 0
    assert summary["correct"] == pytest.approx(len(good) / REPLICATES)
    assert summary["coverage"] == pytest.approx(good["coverage"].mean())
    assert 0.85 < summary["coverage"] <= 1


def test_the_memory_budget_sets_the_batches_and_changes_no_result(reference, blueprint, batches):
    budget = 3.5 * fit_bytes(blueprint, RECIPE)
    with pytest.warns(gj.FitWarning, match="of the 7 rows have the status 'failed'"):
        table = gj.study(TINY, [9, 1, 2, 3, 4, 5, 6], memory=budget, threads=8, **SHORT)
    assert batches == [(1, 2, 3), (4, 5, 6), (9,)]
    assert_same(table, reference.iloc[[1, 2, 3, 4, 5, 6, 9]].reset_index(drop=True))


def test_the_memory_estimate_covers_what_the_compiler_allots(blueprint, programs):
    sizes = programs.fitter.memory_analysis()
    used = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    assert used < fit_bytes(blueprint, RECIPE) < 10 * used


def test_an_accelerator_is_filled_by_vmap_up_to_the_budget(blueprint, monkeypatch):
    @dataclasses.dataclass
    class Card:
        platform = "gpu"

        def memory_stats(self):
            return {"bytes_limit": 40 * fit_bytes(blueprint, RECIPE)}

    monkeypatch.setattr(jax, "local_devices", lambda: [Card(), Card()])
    assert lay_out(Resources(), blueprint, RECIPE, 1000)[1:] == (20, 1, 40)
    assert lay_out(Resources(), blueprint, RECIPE, 9)[1:] == (5, 1, 10)


def test_a_rerun_does_only_what_is_missing(reference, batches, tmp_path):
    first = run(replicates=5, batch_size=2, directory=tmp_path / "new")
    next(tmp_path.glob("new/*/batch-2-3.json")).unlink()
    batches.clear()
    again = run(replicates=7, batch_size=3, directory=tmp_path / "new")
    assert batches == [(2, 3, 5), (6,)]
    assert_same(again, reference[:7])
    assert again.iloc[[0, 1, 4]].equals(first.iloc[[0, 1, 4]])

    next(tmp_path.glob("new/*/batch-6-6.json")).write_text('[{"repl')
    with pytest.raises(ValueError, match=r"batch-6-6\.json is damaged"):
        run(directory=tmp_path / "new")


def test_a_batch_that_raises_is_marked_and_tried_again(reference, monkeypatch, tmp_path):
    run_batch = running.run_batch

    def unlucky(batch, resources):
        if 0 in batch.replicates:
            raise RuntimeError("out of memory")
        return run_batch(batch, resources)

    with monkeypatch.context() as patch:
        patch.setattr(running, "run_batch", unlucky)
        table = run(replicates=4, batch_size=2, directory=tmp_path)
    assert list(table["message"][:2]) == ["RuntimeError: out of memory"] * 2
    assert_same(table[2:], reference[2:4])
    assert_same(run(replicates=4, directory=tmp_path), reference[:4])


def test_other_designs_and_settings_never_share_saved_results(blueprint, tmp_path):
    def shifted(value):
        offset = np.zeros((50, 12, 12), np.float32)  # Too large for a program's text to show.
        offset[25, 5, 7] = value
        shift = jax.jit(lambda outcome: (outcome + offset).mean(0))  # Hidden two levels deep.
        return with_generator(lambda d, t: (core.Data(shift(d.outcome), d.covariates), t))

    prior = dataclasses.replace(TINY.model, prior=gj.Prior(coef_scale=10.001))
    designs = shifted(1), shifted(2), dataclasses.replace(TINY, model=prior)
    changes = {"seed": 1}, {"draws": 7}, {"sampler": gj.Sampler("nuts")}, {"precision": "double"}
    recipes = [Recipe(dataclasses.replace(RECIPE.plan, **change)) for change in changes]
    recipes += [RECIPE, RECIPE._replace(ranks=(1, 2)), RECIPE._replace(ranks=(1, 2), folds=2)]
    stores = [Store(tmp_path, inspect(design), RECIPE) for design in designs]
    stores += [Store(tmp_path, blueprint, recipe) for recipe in recipes]
    assert len({store.folder for store in stores}) == len(stores)
    assert inspect(gaussian_design("tiny", faults=0.25)).fingerprint == blueprint.fingerprint


def test_a_kept_program_does_not_read_an_array_that_was_edited():
    room = np.zeros(2000, np.float32)
    shared = room[-room.ctypes.data % 64 // 4 :][:1024]  # JAX does not copy an aligned array.

    def total(array):
        traced = jax.jit(lambda x: (x + array).sum()).trace(np.float32(0))
        return _compiled("zeros", lambda: traced)(np.float32(0))

    assert total(shared) == 0
    shared += 1
    assert total(np.zeros(1024, np.float32)) == 0


def test_a_stored_study_is_read_but_not_reused_by_a_later_release(reference, batches, tmp_path):
    shutil.copytree(Path(__file__).parent / "fixtures", tmp_path, dirs_exist_ok=True)
    (old,) = tmp_path.iterdir()
    table = run(replicates=4, batch_size=4, directory=tmp_path)
    assert batches == [(0, 1, 2, 3)]
    stored = dict(list(load(tmp_path).groupby("design")))
    assert_same(stored.pop(old.name).reset_index(drop=True), load(old))
    assert summarise(load(old)).loc[(old.name, "ssibp"), "replicates"] == 4
    (new,) = stored.values()
    assert_same(new.assign(design="tiny").reset_index(drop=True), table.drop(columns="rows"))
    with pytest.raises(FileNotFoundError, match="No study is stored"):
        load(tmp_path / "absent")


def test_a_full_disk_does_not_cost_the_study(reference, tmp_path):
    with pytest.warns(gj.FitWarning, match="only in its table"), full_disk(0):
        table = run(replicates=2, directory=tmp_path)
    assert_same(table, reference[:2])


def test_every_method_on_a_bipartite_network():
    design = gaussian_design("two-mode", (9, 14), structure=core.Bipartite(9))
    scan = RankScan(ranks=[0, 1], folds=3, draws=100)
    table = run(design, 2, methods=METHODS[:0:-1], scan=scan)
    assert list(table["method"]) == 2 * list(METHODS[:0:-1])
    assert set(table["dimension"]) == {1}
    assert (table[["eigenvalue_error", "vector_error", "latent_error"]] < 0.05).all(axis=None)
    assert (table["cpu_seconds"] > 0).all()


def _calls_back(data, truth):
    shape = jax.ShapeDtypeStruct((12, 12), jnp.float32)
    return core.Data(jax.pure_callback(np.sin, shape, data.outcome), data.covariates), truth


def _without_covariates(data, truth):
    return core.Data(data.outcome), truth


def _transposed(data, truth):
    return data, dataclasses.replace(truth, vectors=truth.vectors.T)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"design": [TINY, TINY]}, ValueError, "Two designs are named 'tiny'"),
        ({"design": TINY.model}, TypeError, "one or more of studies.Design"),
        ({"design": Design("a", TINY.model, print, {"ess": 1})}, ValueError, "label 'ess'"),
        ({"design": with_generator(lambda d, t: d)}, TypeError, r"Parameters\), not \(Data\)"),
        ({"design": with_generator(_calls_back)}, ValueError, "calls back to Python"),
        ({"design": with_generator(_without_covariates)}, ValueError, "'tiny': beta must have"),
        ({"design": with_generator(_transposed)}, ValueError, r"\(rank, 12\), not \(1,\) and"),
        ({"replicates": 0}, ValueError, "replicates must be a whole number, 1 or more"),
        ({"replicates": 10**12}, ValueError, "replicates must be at most 1,000,000"),
        ({"warmup": 10**9}, ValueError, "warmup must be at most"),
        ({"methods": "aic", "scan": RankScan(warmup=10**9)}, ValueError, "warmup must be at most"),
        ({"replicates": [1, 1]}, ValueError, "replicates lists a number twice"),
        ({"methods": ["loo"]}, ValueError, "methods must be some of ssibp, aic"),
        ({"methods": "aic", "scan": RankScan([12])}, ValueError, "room for 11 dimensions"),
        ({"precision": "auto"}, ValueError, "'single' or 'double'"),
        ({"memory": "4GB"}, ValueError, "a number of bytes"),
        ({"memory": 1000}, MemoryError, "One fit of 'tiny' needs about"),
        ({"devices": "gpu"}, ValueError, "devices must list JAX devices"),
        ({"width": 0}, ValueError, "width must be"),
        ({"client": "somewhere"}, TypeError, "must be a dask.distributed.Client, not str"),
    ],
)
def test_bad_input_is_explained(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"width": 5}, {"precision": "double"}], ids=str)
def test_vmap_and_float64_fit_the_same_networks(reference, options):
    assert_alike(run(**options), reference)


@pytest.mark.slow
def test_intervals_are_calibrated_on_directed_networks_from_the_prior():
    prior = gj.Prior(alpha=3, kappa=0, slab_scale=6, coef_scale=1, node_scale=0.5, autoscale=False)
    options = {"max_rank": 2, "node_effects": True, "structure": core.Directed(), "prior": prior}
    model = core.Model(gj.families.Bernoulli(), **options)

    def generate(key):
        keys = jax.random.split(key, 3)
        covariates = jax.random.normal(keys[0], (1, 15, 15))
        truth = core.sample_prior(keys[1], model, core.Data(jnp.eye(15), covariates))
        return core.simulate(keys[2], model, truth, covariates), truth

    table = run(Design("prior", model, generate), 200, warmup=300)
    assert set(table["status"]) == {"ok"}
    assert set(table["true_dimension"]) == {0, 1, 2}
    assert table["latent_error"].isna().equals((table["true_dimension"] == 0).astype(bool))
    assert table["coverage"].mean() == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 400))
