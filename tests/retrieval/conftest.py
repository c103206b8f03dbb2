from contextlib import ExitStack

import pytest
from phantoms import read_csv_rows
from typer.testing import CliRunner

from mammoseg.cli import app
from mammoseg.retrieval import archive


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def run_retrieve(tmp_path, monkeypatch):
    """Run `mammoseg retrieve` in this process, into `tmp_path/out`. Returns the exit status and the table's rows."""
    monkeypatch.setattr(archive, "_RETRY_DELAY_SECONDS", 0.05)

    def run_retrieve(address, *options, ids=None, column="MRN"):
        arguments = ["retrieve", "--from", address, "--out", tmp_path / "out", "--max-mb-per-second", 0, *options]
        if ids is not None:
            lines = [f"{column},note", *(f"{value},x" for value in ids)]
            (tmp_path / "ids.csv").write_text("\n".join(lines), encoding="utf-8")
            arguments += ["--ids", tmp_path / "ids.csv"]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return result.exit_code, read_csv_rows(tmp_path / "out/retrieval.csv")

    return run_retrieve


@pytest.fixture
def list_fetched(tmp_path):
    """Return the SOP Instance UIDs in `images/`."""
    return lambda: {path.stem for path in (tmp_path / "out/images").rglob("*.dcm")}
