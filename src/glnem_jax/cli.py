"""The ``glnem`` command: a thin shell over `glnem_jax.fit`."""

import argparse
import contextlib
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import platformdirs

from glnem_jax import __version__
from glnem_jax.data import Network
from glnem_jax.datasets import load_les_miserables
from glnem_jax.fitting import METHODS, fit
from glnem_jax.inference.cache import drop_truncated_programs
from glnem_jax.inference.settings import Plan, Sampler
from glnem_jax.model.families import FAMILIES
from glnem_jax.model.links import LINKS
from glnem_jax.results.archive import check_destination
from glnem_jax.results.checks import FitWarning
from glnem_jax.results.saving import check_columns

_DEMO = {"formula": "y ~ 1", "family": "bernoulli"}
_USER_ERRORS = (
    ValueError,
    TypeError,
    OSError,
    NotImplementedError,
    MemoryError,
    FloatingPointError,
)

# The library's advice names Python arguments. Here it has to name flags.
_ADVICE = {
    r"confirm_unobserved=True to Network\.from_dyads": "--confirm-unobserved",
    r"Network\.from_edges": "--edges",
    r"with Network\.from_dyads or Network\.from_adjacency\(covariates=\.\.\.\)": "without --edges",
    r"use Network\.from_dyads": "leave out --edges",
    r"Continue (them|the chains) with fit\.draw_more\(\)": "Raise --max-iterations or --draws",
    r", or family=Binomial\(trials=\.\.\.\) if every pair has the same number": "",
    r"sampler=Sampler\(target_acceptance=([\d.]+)\)": r"--target-acceptance \1",
    r"\b(directed|bipartite|self_pairs|feedback|persistence)=True": lambda m: _flag(m[1]),
    r"nodes=\(sources, targets\)": "--source-nodes and --target-nodes",
    r"\bnode_effects=True": "--node-effects",
    r"(?<=[Rr]aise )(max_hours|max_iterations)": lambda m: _flag(m[1]),
    r"^(checkpoint|keep)=": lambda m: _flag(m[1]),
    r"\b(missing|family|precision|method|repeats)='(\w+)'": r"--\1 \2",
    r"\b(source|target|trials|nodes|warmup|max_rank|rank|layer|time)=(?=\s|\d|\.)": (
        lambda m: f"{_flag(m[1])} "
    ),
    r", or pass an ordered pandas Categorical": "",
    r"^(rank|chains|warmup|draws|target_\w+|max_\w+|seed)(?= must)": (lambda m: _flag(m[1])),
    r"(--[a-z-]+) (?=[ .])": r"\1",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    _cache_compilations()
    drop_truncated_programs()
    failure = None
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            command(progress=sys.stderr.isatty(), **options)
    except _USER_ERRORS as error:
        failure = error
    except KeyboardInterrupt:
        print("glnem: interrupted before there were any draws to keep.", file=sys.stderr)
        return 130
    for warning in caught:  # One about a file's encoding or sheets may explain the error.
        print(f"glnem: warning: {_in_flags(str(warning.message))}", file=sys.stderr)
    if failure is not None:
        print(f"glnem: error: {_in_flags(str(failure))}", file=sys.stderr)
    return int(failure is not None)


def _demo(**settings: Any) -> None:
    print("Which of the 77 characters of Les Misérables appear together?\n", flush=True)
    options: dict[str, Any] = _DEMO | settings
    print(fit(network=load_les_miserables(), **options), flush=True)


def _fit(
    file: Path,
    edges: bool = False,
    out: Path | None = None,
    keep: Sequence[str] = (),
    **options: Any,
) -> None:
    def take(*names: str) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    reading = take("source", "target", "nodes", "impossible", "self_pairs", "confirm_unobserved")
    reading |= take("directed", "bipartite", "layer", "time", "repeats")
    if "repeats" in reading and not edges:
        raise ValueError("--repeats goes with --edges.")
    sides = options.pop("source_nodes", None), options.pop("target_nodes", None)
    if any(sides):
        if "nodes" in reading or "bipartite" not in reading:
            raise ValueError(
                "--source-nodes and --target-nodes go with --bipartite and no --nodes."
            )
        reading["nodes"] = sides
    if out is not None:
        out, checkpoint = check_destination(out), options.get("checkpoint")
        if checkpoint and out.resolve() == checkpoint.expanduser().resolve():
            raise ValueError(f"--out would overwrite {out}, which is the --checkpoint.")
    network = (Network.from_edges if edges else Network.from_dyads)(file, **reading)
    check_columns(network, keep)
    sampler = Sampler(**take("kernel", "target_acceptance"))
    result = fit(network=network, sampler=sampler, **options)
    try:
        print(result, flush=True)
    finally:  # A closed pipe must not cost the draws.
        if out is not None:
            result.save(out, keep=keep)


def _cache_compilations() -> None:
    """Keep compiled programs on disk. The library leaves this global setting to its caller."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("glnem_jax") / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _in_flags(message: str) -> str:
    for pattern, replacement in _ADVICE.items():
        message = re.sub(pattern, replacement, message)  # type: ignore[call-overload]
    return message


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "glnem", description="Bayesian regression for network data, with the dimension inferred."
    )
    parser.add_argument("--version", action="version", version=f"glnem-jax {__version__}")
    commands = parser.add_subparsers(required=True, metavar="{demo,fit}")

    demo = commands.add_parser("demo", help="fit the Les Misérables network; needs no download")
    demo.set_defaults(command=_demo)
    demo.add_argument("--seed", type=int, default=0, metavar="N", help="default 0")

    # A flag that is left out is not passed on, so the library's defaults are the only ones.
    command = commands.add_parser(
        "fit", help="fit a table of pairs and print the summary", argument_default=argparse.SUPPRESS
    )
    command.set_defaults(command=_fit)
    command.add_argument("file", type=Path, metavar="FILE", help="a table with a row for each pair")
    command.add_argument("--out", type=Path, metavar="FILE", help="save the fit as netCDF")
    command.add_argument(
        "--keep", action="append", metavar="COLUMN", help="save this column too, although unused"
    )
    _add_model(command.add_argument_group("model"))
    _add_data(command.add_argument_group("data"))
    _add_sampling(command.add_argument_group("sampling"))
    return parser


def _add_model(group: Any) -> None:
    add = group.add_argument
    add("--formula", required=True, help="such as 'trade ~ distance + nodesum(gdp)'")
    add("--family", required=True, metavar="NAME", help=", ".join(FAMILIES))
    add("--link", metavar="NAME", help=f"{', '.join(LINKS)}; the default depends on the family")
    add("--trials", metavar="COLUMN", help="each pair's number of trials, for the binomial family")
    rank = group.add_mutually_exclusive_group().add_argument
    rank("--max-rank", type=int, metavar="N", help="the most latent dimensions; default 10")
    rank("--rank", type=int, metavar="N", help="fix the dimension; 0 gives an ordinary GLM")
    add(
        "--node-effects",
        action=argparse.BooleanOptionalAction,
        help="give each node its own activity; on wherever the data can inform it",
    )
    add("--feedback", action="store_true", help="with --time, pull nodes towards their neighbours")
    add("--persistence", action="store_true", help="with --time, use the last outcome as a term")


def _add_data(group: Any) -> None:
    add = group.add_argument
    kind = group.add_mutually_exclusive_group().add_argument
    add("--repeats", choices=["count", "merge"], help="with --edges, for an edge on several rows")
    kind("--directed", action="store_true", help="the two directions of a pair are two outcomes")
    kind("--bipartite", action="store_true", help="sources and targets are two sets of nodes")
    axis = group.add_mutually_exclusive_group().add_argument
    axis("--layer", metavar="COLUMN", help="which layer each row is in")
    axis("--time", metavar="COLUMN", help="which time each row is at")
    unlisted = group.add_mutually_exclusive_group().add_argument
    unlisted("--edges", action="store_true", help="unlisted pairs are zeros, not unobserved")
    unlisted(
        "--confirm-unobserved",
        action="store_true",
        help="unlisted pairs are unobserved, although FILE looks like an edge list",
    )
    add("--nodes", type=Path, metavar="FILE", help="node covariates, with labels in column one")
    for end in ("source", "target"):
        add(
            f"--{end}-nodes", type=Path, metavar="FILE", help=f"the {end}s' own table, if bipartite"
        )
    add("--source", metavar="COLUMN", help="one end of each pair; default source")
    add("--target", metavar="COLUMN", help="the other end; default target")
    add("--impossible", type=Path, metavar="FILE", help="pairs that cannot exist")
    add("--self-pairs", action="store_true", help="model each node's pair with itself")
    add("--missing", choices=("error", "drop"), help="for pairs that lack a covariate")


def _add_sampling(group: Any) -> None:
    add = group.add_argument
    for name, meaning in {
        "chains": "how many chains",
        "warmup": "warm-up iterations a chain",
        "draws": "the first draws a chain",
        "target_ess": "keep drawing until this effective sample size",
        "max_iterations": "the most iterations a chain after warm-up",
    }.items():
        add(_flag(name), type=int, metavar="N", help=f"{meaning}; default {getattr(Plan, name)}")
    add(
        "--method", choices=METHODS, help="default mcmc; the others are approximate, and far faster"
    )
    add("--max-hours", type=float, metavar="H", help="refuse a longer exact fit; default 6")
    add("--kernel", choices=("hmc", "nuts"), help="default hmc")
    add("--target-acceptance", type=float, metavar="P", help="raise it if the sampler diverges")
    add("--precision", choices=("auto", "single", "double"), help="default auto")
    add("--seed", type=int, metavar="N", help="makes the draws repeatable")
    add("--checkpoint", type=Path, metavar="FILE", help="keep progress here, and resume from it")
