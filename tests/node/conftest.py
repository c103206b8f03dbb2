import shutil
import subprocess
from contextlib import ExitStack

import pytest
from peers import HOST, find_free_port, send_datasets, start_archive, wait_until
from phantoms import build_cli_command

from mammoseg.analysis.pipeline import analyze_image
from mammoseg.analysis.settings import make_settings
from mammoseg.dimse.addresses import ListenerConfig, RemoteAE
from mammoseg.node import sender
from mammoseg.node.config import DeliveryConfig, NodeConfig
from mammoseg.node.server import open_node
from mammoseg.node.status import read_node_status


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def run_jobs_in_process(jobs):
    return ((job, analyze_image(job)) for job in jobs)


class InProcessNode:
    """A node that the test steps, so that nothing depends on timing, and an archive to which it sends."""

    def __init__(self, stack, directory, models):
        self.directory = directory
        self.models = models
        self.port = find_free_port()
        self.processor = None
        self._stack = stack
        self._node_stack = stack.enter_context(ExitStack())
        self.restart_archive()

    def restart_archive(self, **archive_options):
        self._archive_port = find_free_port()
        self.archived = start_archive(self._stack, self._archive_port, **archive_options)

    def start(self, *, settings=None, delivery=None, **config):
        """Start or restart the node. `settings`, `delivery` and `config` override the defaults."""
        self.stop()
        self._reported_count = len(self.archived)
        analysis_settings = make_settings(
            self.directory, **{"models": self.models, "dicom": True, "report": False, **(settings or {})}
        )
        node_config = NodeConfig(
            ListenerConfig("MAMMOSEG", HOST, self.port),
            DeliveryConfig(RemoteAE("ARCHIVE", HOST, self._archive_port), **(delivery or {})),
            idle_timeout_seconds=0,
            **config,
        )
        self.processor = self._node_stack.enter_context(open_node(analysis_settings, node_config, run_jobs_in_process))

    def stop(self):
        self._node_stack.close()

    def process(self, *datasets):
        """Send `datasets` to the node and let it finish its work. Returns what is new in the archive."""
        if datasets:
            assert send_datasets(self.port, datasets) == {0}
        while self.processor.run_step():
            pass
        self.processor.write_tables()
        wait_until(lambda: self.get_status().destinations["ARCHIVE"].counts["waiting"] == 0)
        new_datasets = self.archived[self._reported_count :]
        self._reported_count += len(new_datasets)
        return new_datasets

    def get_status(self):
        return read_node_status(self.directory)

    def get_problem_codes(self):
        return [problem.code for problem in self.get_status().problems]


@pytest.fixture
def node(stack, models, density_model, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "_POLL_INTERVAL_SECONDS", 0.02)
    task_models = {"mass": models["mass_model"], "bac": models["bac_model"], "density": density_model}
    return InProcessNode(stack, tmp_path / "out", task_models)


@pytest.fixture
def start_node_process(stack, models, tmp_path):
    """Run `mammoseg serve` on `tmp_path/out`, with its log in `tmp_path/log`. Returns the process and its port."""

    def start_node_process(*options, idle_timeout=0.3, port=None):
        port = port or find_free_port()
        log_path = tmp_path / "log"
        arguments = build_cli_command(
            *("serve", "--out", tmp_path / "out", "--port", port, "--workers", 1, "--quiet-seconds", idle_timeout),
            *("--task", "mass", "--mass-model", models["mass_model"], *options),
        )
        process = stack.enter_context(subprocess.Popen(arguments, stderr=stack.enter_context(log_path.open("a"))))
        stack.callback(process.kill)
        wait_until(lambda: f"{HOST}:{port}" in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()
        return process, port

    return start_node_process


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """PEM files with their keys, by name. `root` signed `intermediate` and `sibling`; `intermediate` signed `leaf`."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("certificates")
    issuers = {"root": None, "intermediate": "root", "sibling": "root", "leaf": "intermediate", "stranger": None}
    paths = {name: directory / f"{name}.pem" for name in issuers}
    for name, issuer in issuers.items():
        key_path = directory / f"{name}.key"
        command = [
            *("openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"),
            *("-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}"),
            *("-keyout", key_path, "-out", paths[name]),
        ]
        if issuer:
            command += ["-CA", paths[issuer], "-CAkey", paths[issuer]]
        subprocess.run(command, check=True, capture_output=True)
        paths[name].write_text(paths[name].read_text() + key_path.read_text())
    return paths
