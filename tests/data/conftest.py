import numpy as np
import pandas as pd
import pytest

LABELS = list("abcdef")


@pytest.fixture
def dyads():
    """All 15 pairs of six nodes, in the order that a design has them."""
    source, target = np.triu_indices(len(LABELS), k=1)
    return pd.DataFrame(
        {
            "source": [LABELS[i] for i in source],
            "target": [LABELS[j] for j in target],
            "y": np.arange(15.0) % 4,
            "x": np.random.default_rng(0).uniform(1, 5, 15).round(2),
            "kind": ["road", "rail", "sea"] * 5,
        }
    )


@pytest.fixture
def nodes():
    return pd.DataFrame(
        {"node": LABELS, "age": [21.0, 35, 28, 50, 44, 63], "team": ["red", "blue", "red"] * 2}
    )


@pytest.fixture
def write(tmp_path):
    """Write text to a file exactly as given, and return its path."""

    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
