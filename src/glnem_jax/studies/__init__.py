"""Simulation studies: many replicates of simulate-then-fit, on one device or on a cluster."""

from glnem_jax.studies.design import Design
from glnem_jax.studies.published import PUBLISHED_SIZES, published_design
from glnem_jax.studies.running import study
from glnem_jax.studies.settings import METHODS, RankScan
from glnem_jax.studies.store import load
from glnem_jax.studies.table import summarise

__all__ = [
    "METHODS",
    "PUBLISHED_SIZES",
    "Design",
    "RankScan",
    "load",
    "published_design",
    "study",
    "summarise",
]
