"""The example notebook runs from top to bottom, with the bundled models."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.slow
def test_the_notebook_goes_from_the_demo_images_to_a_plot(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/demo.ipynb", as_version=4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    _, prediction, analysis, plot = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "image/png" in prediction[-1].data
    assert "".join(output.get("text", "") for output in analysis).count(" ok ") == 4
    assert "image/png" in plot[-1].data
