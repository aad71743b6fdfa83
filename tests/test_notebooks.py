import json
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Run a notebook in an empty folder, under this interpreter whatever kernels are installed."""
    kernel = tmp_path / "jupyter" / "kernels" / "under-test"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "under test", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def execute(name):
        notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
        resources = {"metadata": {"path": str(tmp_path)}}
        NotebookClient(
            notebook, kernel_name=kernel.name, timeout=1800, resources=resources
        ).execute()
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    return execute


def pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_valid_and_hold_no_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_quick_start(execute, tmp_path, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(tmp_path / "downloads"))
    outputs = execute("quick_start.ipynb")
    assert pictures(outputs) == 4
    assert not any("Warning" in output.get("text", "") for output in outputs)
    assert not (tmp_path / "downloads").exists()


@pytest.mark.slow
def test_banana_gravity(execute, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data.resolve()))
    assert pictures(execute("banana_gravity.ipynb")) == 5


@pytest.mark.slow
def test_cold_war(execute, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data.resolve()))
    assert pictures(execute("cold_war.ipynb")) == 4


@pytest.mark.slow
def test_directed_trade(execute, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data.resolve()))
    assert pictures(execute("directed_trade.ipynb")) == 4


@pytest.mark.slow
def test_large_networks(execute, real_data, monkeypatch):
    monkeypatch.setenv("GLNEM_DATA", str(real_data.resolve()))
    assert pictures(execute("large_networks.ipynb")) == 3
