"""From the arguments of `fit` to a checked `Model`."""

from typing import Any, Literal

import numpy as np

from glnem_jax.data import Design, lags
from glnem_jax.data.grids import hierarchy_of
from glnem_jax.model.families import FAMILIES, Bernoulli, Binomial, Family, Ordinal
from glnem_jax.model.links import Link
from glnem_jax.model.specification import Model, Prior, check_count
from glnem_jax.results.predictor import family_of


def build_model(
    design: Design,
    *,
    family: str | Family,
    link: str | Link | None = None,
    max_rank: int = 10,
    rank: int | None = None,
    node_effects: bool | Literal["auto"] = "auto",
    feedback: bool = False,
    prior: Prior | None = None,
) -> Model:
    """Return the model that these arguments of `fit` describe, or raise if it cannot be fitted."""
    if node_effects not in (True, False, "auto"):
        raise ValueError(f"node_effects must be True, False or 'auto', not {node_effects!r}.")
    layout = design.network.layout
    lags.check_option(layout, "feedback", feedback)
    structure = layout.structure
    room = structure.largest_rank(layout.shape)
    if node_effects == "auto":
        node_effects = _informs_node_effects(design)
    check_count("max_rank", max_rank, 0)
    model = Model(
        _choose_family(design, family, link).suited_to(design.pairs.outcome),
        max_rank=min(max_rank, room),
        rank=rank,
        intercept=design.has_intercept,
        node_effects=bool(node_effects),
        prior=Prior() if prior is None else prior,
        structure=structure,
        hierarchy=hierarchy_of(layout, bool(feedback), design.has_persistence),
    )
    if feedback:
        lags.require_complete(design.pairs, design.network._listing, "feedback")
        if not model.slots:
            raise ValueError(
                "feedback=True moves the latent positions, so it needs a rank above 0."
            )
    if model.slots > room:
        raise ValueError(f"With {layout} the rank can be at most {room}, not {rank}.")
    if not (design.terms or model.slots or model.node_effects):
        raise ValueError("The model has no terms and no latent dimensions. Add an intercept.")
    _check_outcome(design, model.family)
    return model


def _informs_node_effects(design: Design) -> bool:
    """Whether the data can tell node effects from noise, and from the formula's own terms."""
    pairs = design.pairs.take(~np.isnan(design.pairs.outcome))
    source, target = pairs.roles
    degrees = np.bincount(np.append(source, target), minlength=1)
    if design.edges is None and degrees.max() < 3:
        return False
    if len(design.terms) < np.count_nonzero(degrees) - 2:
        return True
    # With a term for each node, the formula already spans any effects.
    effects = np.random.default_rng(0).normal(size=len(degrees))
    sums = effects[source] + effects[target]
    terms = pairs.covariates / np.abs(pairs.covariates).max(0)
    return not np.allclose(terms @ np.linalg.lstsq(terms, sums)[0], sums)


def _choose_family(design: Design, family: str | Family, link: str | Link | None) -> Family:
    if isinstance(family, Family):
        if link is not None:
            raise ValueError("Give the link to the family object, as in Bernoulli('probit').")
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(f"Unknown family {family!r}. The families are: {', '.join(FAMILIES)}.")
    options: dict[str, Any] = {} if link is None else {"link": link}
    if family == Binomial.name:
        if design.pairs.trials is None:
            raise ValueError(
                "The binomial family needs trials= (the name of a column), or "
                "family=Binomial(trials=...) if every pair has the same number."
            )
        options["trials"] = 1.0  # Each use of the family supplies its own pairs' trials.
    if family == Ordinal.name:
        outcome, labels = design.pairs.recorded, design.outcome_levels
        levels = np.unique(outcome[~np.isnan(outcome)]) if labels is None else range(len(labels))
        _check_variation(design)
        options["levels"] = levels
    return FAMILIES[family](**options)


def _check_variation(design: Design) -> None:
    seen = design.pairs.outcome[~np.isnan(design.pairs.outcome)]
    if not len(seen):
        raise ValueError(f"The outcome {design.outcome_name!r} is not observed for any pair.")
    if design.pairs.trials is None and seen.min() == seen.max():
        raise ValueError(
            f"The outcome {design.outcome_name!r} is {seen[0]:g} for every observed pair, so there "
            "is nothing to explain. If unlisted pairs are zeros, use Network.from_edges."
        )


def _check_outcome(design: Design, family: Family) -> None:
    if not isinstance(family, Bernoulli):
        design.network._listing.refuse_events()
    _check_variation(design)
    pairs, name = design.pairs, design.outcome_name
    if pairs.trials is not None and family.with_trials(pairs.trials) is family:
        raise ValueError(f"trials= is for the binomial family, not for {family.name}.")
    labels = design.outcome_levels
    if labels is not None and len(labels) > 2 and not isinstance(family, Ordinal):
        raise ValueError(f"The outcome {name!r} holds ordered categories. Use family='ordinal'.")
    outcome = pairs.recorded
    observed = ~np.isnan(outcome)
    outside = np.flatnonzero(observed & ~family_of(family, pairs).in_support(outcome))
    if len(outside):
        plain = (
            _choose_family(design, n, None) for n in FAMILIES if n not in ("binomial", "ordinal")
        )
        suitable = [other.name for other in plain if other.in_support(outcome[observed]).all()]
        count = f" ({len(outside):,} of {observed.sum():,} pairs are outside)"
        raise ValueError(
            f"The {family.name} family needs each outcome to be {family.support}, but {name!r} is "
            f"{outcome[outside[0]]:g} for the pair {design.describe_pair(int(outside[0]))}"
            f"{count if design.edges is None else ''}. "
            f"Families that allow these values: {', '.join(suitable)}."
        )
