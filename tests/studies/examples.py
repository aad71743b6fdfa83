"""Tiny designs. Every study of `TINY` with `SHORT` shares one compiled program."""

import dataclasses
import os
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import glnem_jax as gj
from glnem_jax import core
from glnem_jax.inference.noise import Normal, Uniform, draw_noise
from glnem_jax.inference.settings import Plan
from glnem_jax.studies import Design
from glnem_jax.studies.settings import Recipe

SHORT = {"chains": 1, "warmup": 100, "draws": 500, "progress": False}
REPLICATES = 24
RECIPE = Recipe(Plan(SHORT["chains"], SHORT["warmup"], SHORT["draws"], None, precision="single"))


def gaussian_design(name, shape=(12, 12), slope=-0.5, faults=0.0, **options):
    """One strong dimension. A share `faults` of networks has an infinite outcome or covariate."""
    model = core.Model(gj.families.Gaussian(), **{"max_rank": 2} | options)
    structure = model.structure
    nodes = structure.nodes(shape)

    def generate(key):
        requests = Normal((1, nodes)), Normal((1, *shape)), Normal(shape), Uniform()
        free, covariates, noise, luck = draw_noise(key, requests)
        vectors, sigma = structure.orthonormalise(free), {"sigma": 0.3}
        truth = core.Parameters(jnp.array([1, slope]), jnp.array([12.0]), vectors, sigma)
        eta = core.linear_predictor(model, core.Data(noise, covariates), truth)
        outcome = (eta + 0.3 * noise).at[0, 1].add(jnp.where(luck < faults / 2, jnp.inf, 0))
        covariates = covariates.at[0, 0, 1].add(jnp.where(luck < faults, jnp.inf, 0))
        return core.Data(outcome, covariates), truth

    return Design(name, model, generate, {"rows": shape[0]})


TINY = gaussian_design("tiny", faults=0.25)


def run(design=TINY, replicates=REPLICATES, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*have the status 'failed'", gj.FitWarning)
        return gj.study(design, replicates, **SHORT | options)


def with_generator(change):
    """`TINY`, with a function applied to what it generates."""
    return dataclasses.replace(TINY, generate=lambda key: change(*TINY.generate(key)))


def assert_same(table, expected):
    timings = ["seconds", "cpu_seconds"]
    pd.testing.assert_frame_equal(table.drop(columns=timings), expected.drop(columns=timings))


def assert_alike(table, expected):
    """Another program rounds differently, so its chains can part and agree only as samples do."""
    columns = ["design", "replicate", "status", "message", "dimension"]
    pd.testing.assert_frame_equal(table[columns], expected[columns])
    for name in ("beta_error", "latent_error"):
        np.testing.assert_allclose(table[name] ** 0.5, expected[name] ** 0.5, atol=0.01)


def child_environment(**settings):
    """The environment of a process that can import this module."""
    paths = [str(Path(__file__).parents[1]), str(Path(gj.__file__).parents[1])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | settings


def as_numpy(tree):
    return jax.tree.map(lambda leaf: jax.device_get(leaf).astype(float), tree)
