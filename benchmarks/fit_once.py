"""Fit the published model to one table in a fresh process, and print what it cost as JSON.

The table holds source, target, the outcome, then covariates. With none, it is an edge list.
"""

import argparse
import json
import warnings

import numpy as np
import pandas as pd
from device import add_device_option, use_device
from report import peak_megabytes

import glnem_jax as gj

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("table")
parser.add_argument("family")
parser.add_argument("max_rank", type=int)
parser.add_argument("--draws", type=int, help="a fixed number, in place of the stopping rule")
parser.add_argument("--out", help="save the draws here")
parser.add_argument("--directed", action="store_true")
add_device_option(parser)
arguments = parser.parse_args()
use_device(arguments.device)
warnings.simplefilter("ignore", gj.FitWarning)  # The published model has no node effects.

outcome, *covariates = pd.read_csv(arguments.table, nrows=0).columns[2:]
read = gj.Network.from_dyads if covariates else gj.Network.from_edges
fit = gj.fit(
    f"{outcome} ~ {' + '.join(['1', *covariates])}",
    read(arguments.table, directed=arguments.directed),
    family=arguments.family,
    max_rank=arguments.max_rank,
    node_effects=False,
    prior=gj.Prior(autoscale=False),
    seed=1,
    progress=False,
    **({"draws": arguments.draws, "target_ess": None} if arguments.draws else {}),
)
if arguments.out:
    found = fit.draws.parameters
    np.savez(arguments.out, beta=found.beta, eigenvalues=found.eigenvalues, **found.family)
cost = {"converged": bool(fit.verdict.converged), "megabytes": peak_megabytes()}
print(json.dumps(fit.timings | cost))
