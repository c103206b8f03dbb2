"""The options of `mammoseg serve`, and its configuration file."""

import pytest
from typer.testing import CliRunner

from mammoseg import MammosegError
from mammoseg.cli import app
from mammoseg.node import server
from mammoseg.outputs.dicom.common import OVERLAY, REPORT


@pytest.fixture
def parse_options(models, tmp_path, monkeypatch):
    """Return the analysis settings and the node's configuration that a file and further options give."""
    calls = []
    monkeypatch.setattr(server, "run_node", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(server, "configure_logging", lambda level: None)

    def parse_options(text, *options):
        path = tmp_path / "node.toml"
        path.write_text(f"out = 'results'\ntask = 'bac'\nbac-model = '{models['bac_model']}'\n{text}")
        result = CliRunner().invoke(app, ["serve", "--config", str(path), *options], catch_exceptions=False)
        if result.exit_code:
            raise MammosegError(result.output)
        return calls[-1]

    return parse_options


def test_the_command_line_overrides_the_file(parse_options, tmp_path):
    text = """
        port = 104
        quiet-seconds = 3
        keep_days = 30
        allow = ["PACS@127.0.0.1"]
        destination = "ARCHIVE@127.0.0.1:4242"
        send = ["report", "overlay"]
        bac-bands = [5, 20]
        no-report = true
    """
    settings, config = parse_options(text, "--port", "2762")
    assert (settings.output_directory, settings.write_previews) == (tmp_path / "results", False)
    assert settings.options.grade_thresholds["bac"] == (5, 20)
    assert (config.listener.port, config.idle_timeout_seconds, config.retention_days) == (2762, 3, 30)
    assert [config.listener.is_caller_allowed(title, "127.0.0.1") for title in ("PACS", "OTHER")] == [True, False]
    assert (config.delivery.destination.port, config.delivery.object_kinds) == (4242, (OVERLAY, REPORT))


def test_only_analysis_options_make_stored_studies_outdated(parse_options):
    default, other_port, other_thresholds = (
        parse_options(text)[1].options_digest for text in ("", "port = 104", "bac-bands = [5, 20]")
    )
    assert default == other_port != other_thresholds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keep-day = 3", "'keep-day' is not an option.*did you mean 'keep-days'"),
        ("port = ", "not a UTF-8 TOML file"),
        ("port = 'http'", "--port"),
        ("host = '0.0.0.0'", "list the calling AEs with --allow"),
        ("destination = 'ARCHIVE'", "AE@HOST:PORT"),
        ("destination = 'A@127.0.0.1:1'\nsend = ['pdf']", "--send must list"),
        ("send = ['report']", "need a --destination"),
    ],
)
def test_an_invalid_configuration_is_refused(text, message, parse_options):
    with pytest.raises(MammosegError, match=message):
        parse_options(text)
