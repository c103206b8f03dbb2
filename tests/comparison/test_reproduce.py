"""`reproduce`, on phantoms and with tiny networks."""

import re
from dataclasses import replace

import pytest
from phantoms import read_csv_rows
from typer.testing import CliRunner

import mammoseg
from mammoseg.cli import app
from mammoseg.datasets.manifest import read_manifest, write_manifest

SMALL_SETTINGS = [
    "preparation.shape=[32,32]",
    "network.width=2",
    "network.levels=2",
    "training.epochs=1",
    "training.batch_size=4",
    "training.precision=fp32",
]


@pytest.fixture
def split_manifest(manifest, tmp_path):
    path = tmp_path / "data/split.csv"
    cases = read_manifest(manifest)
    write_manifest(path, [replace(case, split="test" if index < 4 else "train") for index, case in enumerate(cases)])
    return path


def read_table(markdown, title):
    """Return a section's table as {first field: other fields}."""
    section = markdown.split(f"## {title}")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return {row[0].strip(): [field.strip() for field in row[1:]] for row in rows}


@pytest.mark.slow
def test_asp_resumes_and_puts_published_values_beside_the_measured_ones(split_manifest, tmp_path, capsys):
    out = tmp_path / "out"

    def reproduce(*settings):
        return mammoseg.reproduce("asp", [split_manifest], out=out, seeds=1, settings=[*SMALL_SETTINGS, *settings])

    assert not reproduce("training.max_minutes=1e-9").finished
    messages = capsys.readouterr().err
    assert messages.index("6 runs are pending: about") < messages.index("Training on")
    markdown = reproduce().markdown
    assert markdown == (out / "tables.md").read_text(encoding="utf-8")

    table = read_table(markdown, "Table 5")
    assert table["QR-ASP"][1:8:2] == ["51.48", "2.05", "52.00", "99.43"]
    assert set(read_table(markdown, "Table 3")) == set(table) - {"D-ASP"}
    row = next(row for row in read_csv_rows(out / "data-split/summary.csv") if row["loss"] == "lr-asp")
    assert float(table["LR-ASP"][6]) == pytest.approx(100 * float(row["accuracy_pooled"]), abs=0.006)
    figures = re.findall(r"\]\((.*)\)", markdown)
    assert [path[-5] for path in figures] == ["2", "3", "5", "6"]
    assert all((out / path).is_file() for path in figures)


def test_manifest_without_a_test_split_gets_every_inbreast_method(manifest):
    from mammoseg.comparison.papers.asp import select_protocol
    from mammoseg.training.recipe import load_recipe

    protocol = select_protocol(manifest)
    methods = protocol.label_methods(load_recipe(protocol.recipe))
    assert (protocol.fold_count, len(methods), next(iter(methods.values())).name) == (5, 11, "au-net, hybrid")


@pytest.mark.slow
def test_rau_net_command_writes_every_table(split_manifest, tmp_path):
    arguments = ["reproduce", "rau-net", str(split_manifest), "--out", str(tmp_path / "out"), "--seeds", "1"]
    result = CliRunner().invoke(app, arguments + [f"--set={setting}" for setting in SMALL_SETTINGS])
    assert result.exit_code == 0, result.output
    markdown = (tmp_path / "out/tables.md").read_text(encoding="utf-8")
    assert read_table(markdown, "Table 3")["RAU-Net, published"][3] == "66.58"
    assert read_table(markdown, "Table 5")["TAMx"][1] == "0.83"
    stages = read_table(markdown, "Table 6")
    assert sum(int(stages[grade][0]) for grade in ("none", "mild", "moderate", "severe")) == 4
    assert {"RAU-Net, Dice"} <= read_table(markdown, "Table 4").keys()
    assert {"U-Net"} <= read_table(markdown, "Table 7").keys()


def test_unknown_paper_is_refused(manifest, tmp_path):
    with pytest.raises(mammoseg.MammosegError, match="one of asp, rau-net, got 'unet'"):
        mammoseg.reproduce("unet", [manifest], out=tmp_path)
