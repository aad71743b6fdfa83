"""The sampler lowers for accelerators. This needs no such device, and does not run on one."""

import re

import jax
import numpy as np
import pytest
from examples import NAMES, make_family
from large_examples import edge_list, posteriors

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference import chain
from glnem_jax.inference.programs import cast, request
from glnem_jax.inference.records import record_size
from glnem_jax.inference.settings import Plan
from glnem_jax.inference.variational import bound, response
from glnem_jax.studies import published_design
from glnem_jax.studies.design import inspect
from glnem_jax.studies.fits import Task, fit
from glnem_jax.studies.settings import Recipe

KEYS = np.zeros((3, 2), np.uint32)


def lowered(function, platform, *arguments):
    leaves, tree = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
    exported = jax.export.export(flat, platforms=[platform])(*leaves)
    assert exported.platforms == (platform,)
    return exported.mlir_module()


def batch_of_fits(model, platform, sampler=gj.Sampler()):  # noqa: B008
    def one(key, data):
        key = jax.random.wrap_key_data(key)
        return core.sample(key, model, data, chains=2, sampler=sampler, vectorise_chains=True)

    data = core.Data(np.ones((3, 20, 20)), np.ones((3, 1, 20, 20)))
    return lowered(jax.vmap(one), platform, KEYS, data)


def check(text, double=False):
    assert "stablehlo.while" in text
    assert not re.search(r"custom_call @\w*(callback|lapack)|stablehlo\.(send|recv|outfeed)", text)
    assert bool(re.search(r"[<x]f64>", text)) == double
    # At the default precision, accelerators round the factors of a float32 product.
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_sampler_lowers_in_float32(platform):
    check(batch_of_fits(core.Model(gj.families.NegativeBinomial(), max_rank=3), platform))


@pytest.mark.slow
def test_the_sampler_lowers_for_cuda_in_float64():
    with jax.enable_x64(True):
        check(batch_of_fits(core.Model(gj.families.Tweedie(), max_rank=3), "cuda"), double=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_family_lowers_for_tpu(name):
    check(batch_of_fits(core.Model(make_family(name), max_rank=3), "tpu"))


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_two_sided_networks_node_effects_and_nuts_lower(platform):
    options = {"max_rank": 3, "node_effects": True, "structure": core.Directed()}
    check(batch_of_fits(core.Model(gj.families.Poisson(), **options), platform, gj.Sampler("nuts")))


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_fit_of_a_study_lowers(platform):
    design, data, truth, _ = inspect(published_design("poisson", 40))
    task = Task(KEYS[0], data, truth, np.int32(1), np.zeros((40, 40), bool))
    recipe = Recipe(Plan(), ranks=(1, 2))
    check(lowered(lambda task: fit(design.model, recipe, True, task), platform, task))


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_tiles_lower(platform):
    def some_draws(key, noise, records, posterior):
        state = chain.begin(key, noise, posterior)[0]
        return chain.advance(state, request(2, 2, 1, 0), records, posterior, gj.Sampler())[1]

    posterior = cast(posteriors(edge_list()[0])[1])
    arrays = cast((np.ones((6, 40)), np.zeros((3, record_size(posterior)))))
    check(lowered(some_draws, platform, KEYS[0], *arrays, posterior))


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_variational_fit_lowers(platform):
    def one_round(key, noise, direction, posterior):
        factors = bound.advance(bound.begin(noise, posterior), key, 1.0, posterior)[0].factors
        return response.multiply(direction, noise[:4], factors, posterior)

    posterior = cast(posteriors(edge_list()[0], sampled=True)[1])
    arrays = cast((np.ones((6, 40)), np.ones(4 + 4 * 40)))
    check(lowered(one_round, platform, KEYS[0], *arrays, posterior))
