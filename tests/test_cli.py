import io
import math
import os
import re
import subprocess
import sys

import jax
import pandas as pd
import pytest
from results.examples import FORMULA, assert_same_draws, short_fit, tables

import glnem_jax as gj
from glnem_jax import cli

FIT = ["fit", "dyads.csv", "--nodes", "nodes.csv", "--formula", FORMULA, "--family", "poisson"]


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """The JAX settings that the command asks for, which are kept from this process."""
    asked = {}
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setattr(cli.platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    return asked


@pytest.fixture
def folder(settings, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    dyads, nodes = tables()
    dyads.to_csv("dyads.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    dyads[dyads["calls"] > 0].to_csv("edges.csv", index=False)
    dyads.assign(calls=1).to_csv("gaps.csv", index=False)
    return tmp_path


@pytest.mark.slow
def test_the_demo_converges_without_a_warning(tmp_path):
    environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)} | os.environ
    command = [sys.executable, "-m", "glnem_jax", "demo"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=environment)
    assert done.returncode == 0
    assert b"glnem:" not in done.stderr
    assert b"%|" not in done.stderr
    assert b"Posterior of the dimension" in done.stdout
    assert b"\nConverged" in done.stdout


def test_fit_prints_warns_and_saves(folder, capsys):
    flags = "--max-rank 3 --chains 2 --warmup 100 --draws 20 --max-iterations 4 --seed 0"
    assert cli.main([*FIT, *flags.split(), "--out", "fit.nc"]) == 0
    shown, saved = capsys.readouterr(), gj.load("fit.nc")
    assert shown.out == f"{saved}\n"
    assert re.match("glnem: warning: .*Raise --max-iterations", shown.err)
    assert_same_draws(saved, short_fit(gj.Network.from_dyads("dyads.csv", nodes="nodes.csv")))


def test_the_report_survives_a_code_page_without_its_letters(folder, monkeypatch):
    monkeypatch.setattr(cli, "fit", lambda **_: "beta[Łódź]")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli.main(FIT) == 0
    assert sys.stdout.buffer.getvalue().decode("cp1252").strip() == r"beta[\u0141ód\u017a]"


def test_a_large_edge_list_is_refused_and_then_approximated(folder, capsys):
    ring = pd.Series(range(1600))
    pd.DataFrame({"source": ring, "target": (ring + 1) % 1600}).to_csv("ring.csv", index=False)
    command = [
        "fit",
        "ring.csv",
        "--edges",
        "--formula",
        "y~1",
        "--family",
        "bernoulli",
        "--rank",
        "0",
        "--seed",
        "0",
    ]
    assert cli.main([*command, "--max-hours", "0.0001"]) == 1
    assert re.search("--method variational.*raise --max-hours", capsys.readouterr().err)
    assert cli.main([*command, "--method", "map", "--out", "fit.nc"]) == 0
    assert "Method:     map (approximate)" in capsys.readouterr().out
    intercept = gj.load("fit.nc").summary().loc["beta[Intercept]", "mean"]
    assert intercept == pytest.approx(math.log(2 / 1597), abs=0.02)


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [
        ("absent.csv", "", "absent.csv"),
        ("edges.csv", "", "--edges.*--confirm-unobserved"),
        ("edges.csv", "--edges", "without --edges"),
        ("gaps.csv", "", "--missing drop"),
        ("dyads.csv", "--source from", "with --source and --target\\."),
        ("dyads.csv", "--family binomial", "needs --trials \\(the name of a column\\)\\.$"),
        ("dyads.csv", "--family poison", "Unknown family"),
        ("dyads.csv", "--max-rank -1", "--max-rank must be"),
        ("dyads.csv", "--draws 1000000000000", "GB of memory"),
        ("dyads.csv", "--formula calls~sender(size)", "with --directed or --bipartite"),
        ("dyads.csv", "--source-nodes nodes.csv", "go with --bipartite"),
        ("dyads.csv", "--bipartite", "with --source-nodes and --target-nodes"),
        ("dyads.csv", "--bipartite --self-pairs", "Leave out --self-pairs"),
        ("dyads.csv", "--method map --checkpoint run", "--checkpoint is for --method mcmc"),
        ("dyads.csv", "--max-hours 0", "--max-hours must be positive"),
        ("dyads.csv", "--out missing/fit.nc", "does not exist"),
        ("dyads.csv", "--out .", "is a folder"),
        ("dyads.csv", "--out ./dyads.csv", "would overwrite"),
        ("dyads.csv", "--out nodes.csv", "would overwrite"),
        ("dyads.csv", "--out gaps.csv", "not a saved fit"),
        ("dyads.csv", f"--out {os.devnull}", "special file"),
        ("dyads.csv", f"--out {'a' * 300}", "too long"),
        ("dyads.csv", "--out fit.nc --keep absent", "--keep names 'absent'"),
        ("dyads.csv", "--warmup 1000000000", "--warmup must be at most"),
        ("dyads.csv", "--out run --checkpoint run", "would overwrite"),
    ],
)
def test_an_error_is_one_message_about_real_flags(folder, capsys, file, flags, message):
    assert cli.main(["fit", file, *FIT[2:], *flags.split()]) == 1
    shown = capsys.readouterr()
    assert re.fullmatch("glnem: error: .*\n", shown.err)
    assert re.search(message, shown.err)
    assert not re.search(r"Network\.|\w=", shown.err)
    assert not shown.out
    assert len(pd.read_csv("dyads.csv")) == 276
    with pytest.raises(SystemExit):
        cli.main(["fit", "--help"])
    assert set(re.findall(r"--[a-z-]+", shown.err)) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("advice", "expected"),
    [
        ("with max_rank=20.", "with --max-rank 20."),
        ("with family='negative_binomial'.", "with --family negative_binomial."),
        ("with node_effects=True.", "with --node-effects."),
        ("with sampler=Sampler(target_acceptance=0.95).", "with --target-acceptance 0.95."),
    ],
)
def test_warnings_name_flags(advice, expected):
    assert cli._in_flags(advice) == expected


def test_the_cache_is_the_users_unless_it_is_unwritable_or_set(settings, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file in the way")
    cli._cache_compilations()
    assert settings == {"jax_persistent_cache_min_compile_time_secs": 0}
    (tmp_path / "cache").unlink()
    cli._cache_compilations()
    assert settings.pop("jax_compilation_cache_dir") == str(tmp_path / "cache/glnem_jax/compiled")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "elsewhere")
    cli._cache_compilations()
    assert "jax_compilation_cache_dir" not in settings
