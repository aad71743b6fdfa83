"""The benchmarks' --device option."""

import argparse
import os
import sys

import jax

PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "tpu": "tpu"}


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=PLATFORMS, help="by default JAX's own choice")


def use_device(device: str | None) -> None:
    """Run this process and its children on `device`, or stop if there is none. Call it first."""
    # Otherwise this process would claim most of a GPU's memory, and leave its children none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if device is None:
        return
    # The CPU stays available, as the second choice, for work that must not depend on the device.
    platforms = ",".join(dict.fromkeys([PLATFORMS[device], "cpu"]))
    os.environ["JAX_PLATFORMS"] = platforms
    jax.config.update("jax_platforms", platforms)
    try:
        jax.devices(device)
    except RuntimeError as error:
        sys.exit(f"JAX finds no {device.upper()}: {error}")
