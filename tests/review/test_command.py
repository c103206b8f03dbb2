"""The `review` command as a process in a terminal."""

import os
import signal
import subprocess

import httpx
import pytest
from phantoms import build_cli_command, read_csv_rows
from review.client import Tab

from mammoseg.results.annotations import ReadStore

pty = pytest.importorskip("pty")


def make_stdin_the_controlling_terminal():
    import fcntl
    import termios

    fcntl.ioctl(0, termios.TIOCSCTTY)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup, which ignores it


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["close the terminal", "terminate", "kill"])
def test_a_saved_grade_survives_any_ending_and_reaches_the_tables(results_directory, analysed, ending, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    terminal_descriptor, child_descriptor = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_descriptor)
    command = build_cli_command("review", results_directory, "--reader", "A")
    with (
        subprocess.Popen(
            command, start_new_session=True, preexec_fn=make_stdin_the_controlling_terminal, **streams
        ) as process,
        os.fdopen(terminal_descriptor, "rb") as terminal,
    ):
        os.close(child_descriptor)
        url = next(line for line in terminal if line.startswith(b"http")).decode().strip()
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            Tab(client, analysed.studies[0].key).grade(1)
        if ending == "close the terminal":
            terminal.close()
        else:
            process.send_signal(signal.SIGTERM if ending == "terminate" else signal.SIGKILL)
        try:
            process.wait(timeout=120)
        finally:
            process.kill()

    assert [grading.grade for grading in ReadStore(results_directory).iter_gradings()] == [1]
    if ending != "kill":
        assert process.returncode == 0
        assert read_csv_rows(results_directory / "studies.csv")[0]["reader_grade"] == "1"
