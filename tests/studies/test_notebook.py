import pytest
from test_notebooks import execute, pictures  # noqa: F401


@pytest.mark.slow
def test_the_notebook_draws_its_heat_map(execute, tmp_path):  # noqa: F811
    outputs = execute("simulation_study.ipynb")
    assert pictures(outputs) == 1
    assert not any("Warning" in output.get("text", "") for output in outputs)
    assert list(tmp_path.glob("study-results/*/*.json"))
