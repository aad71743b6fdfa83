import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from results.examples import made_up

from glnem_jax.inference.run import Progress, Run, select
from glnem_jax.model.specification import Parameters
from glnem_jax.results import summaries
from glnem_jax.results.alignment import align, near_ties

NODES, SHAPE = 30, (2, 150)


def scrambled(sizes, inclusion, turn=False):
    """Noisy draws of known vectors, each in an order and with signs of its own."""
    random, slots = np.random.default_rng(0), len(sizes)
    truth = np.linalg.qr(random.normal(size=(NODES, slots)))[0].T
    vectors = truth + 0.01 * random.normal(size=(*SHAPE, slots, NODES))
    if turn:
        rotations = np.linalg.qr(random.normal(size=(*SHAPE, 2, 2)))[0]
        vectors[:, :, :2] = rotations @ vectors[:, :, :2]
    values = (sizes + random.normal(size=(*SHAPE, slots))) * (
        random.random((*SHAPE, slots)) < inclusion
    )
    order = random.random(values.shape).argsort()
    values = np.take_along_axis(values, order, -1)
    vectors = np.take_along_axis(vectors, order[..., None], -2)
    vectors *= random.choice([-1, 1], (*values.shape, 1))
    return truth, made_up(Parameters(np.zeros((*SHAPE, 1)), values, vectors), random)


def latent(draws):
    p = draws.parameters
    return np.einsum("cdk,cdki,cdkj->cdij", p.eigenvalues, p.vectors, p.vectors)


def test_dimensions_are_recovered_in_order_of_inclusion_and_size():
    truth, draws = scrambled([20, 90, -40, 10], [1, 0.6, 1, 0])
    aligned = align(draws)
    np.testing.assert_allclose(latent(aligned), latent(draws), atol=1e-12)
    table = summaries.dimensions(aligned, 0.95)
    np.testing.assert_allclose(table["inclusion"], [1, 1, 0.6, 0], atol=0.08)
    np.testing.assert_allclose(table["eigenvalue"], [-40, 20, 90, np.nan], atol=0.3)
    positions = summaries.positions(aligned, pd.RangeIndex(NODES), False, False, 0.5)
    np.testing.assert_allclose(np.abs(truth[[2, 0, 1]] @ positions), np.eye(3), atol=0.01)
    assert not aligned.parameters.vectors[aligned.parameters.eigenvalues == 0].any()


def test_the_result_does_not_depend_on_the_arrangement():
    aligned = align(scrambled([20, 21, -5, 3], [1, 1, 0.3, 0.1])[1])
    np.testing.assert_array_equal(align(aligned).parameters.vectors, aligned.parameters.vectors)


def test_tied_dimensions_are_rotated_before_averaging():
    aligned = align(scrambled([50, 50, -50, 20], 1, turn=True)[1])
    values = aligned.parameters.eigenvalues.reshape(-1, 4)
    assert near_ties(values) == [np.flatnonzero(values.mean(0) > 40).tolist()]
    assert np.linalg.norm(aligned.parameters.vectors.mean((0, 1)), axis=1).min() < 0.93
    mean, sd = (summaries.positions(aligned, pd.RangeIndex(NODES), x, False, 0.5) for x in (0, 1))
    np.testing.assert_allclose(np.linalg.norm(mean, axis=0), 1, atol=0.01)
    assert sd.to_numpy().mean() == pytest.approx(0.01, rel=0.1)


def test_draws_that_are_empty_or_broken_can_be_aligned():
    draws = scrambled([20, 10], 0)[1]
    assert not align(draws).parameters.vectors.any()
    broken = dataclasses.replace(draws.parameters, eigenvalues=np.full((*SHAPE, 2), np.nan))
    assert np.isnan(
        align(dataclasses.replace(draws, parameters=broken)).parameters.eigenvalues
    ).all()


def test_gathering_and_aligning_a_large_run_copies_its_positions_once():
    random = np.random.default_rng(0)
    values, vectors = random.normal(size=(2, 1000, 4)), random.normal(size=(2, 1000, 4, 2000))
    draws = made_up(Parameters(np.zeros((2, 1000, 1)), values, vectors), random)
    pieces = [tuple(select(draws, (k, np.s_[at : at + 500])) for at in (0, 500)) for k in (0, 1)]
    run = Run([Progress({}, 0, own) for own in pieces], 1000, True)
    tracemalloc.start()
    aligned = align(run.take(), overwrite=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * vectors.nbytes
    np.testing.assert_array_equal(aligned.parameters.vectors, align(draws).parameters.vectors)
