"""Analysis attempts no connection, and leaves no device id. The test runs where no packet can leave the machine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from phantoms import make_breast_phantom, make_dicom

UNSHARE = "unshare", "--map-root-user", "--net"


def can_isolate_network():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


@pytest.mark.slow
def test_no_process_attempts_a_connection_or_writes_a_device_id(models, tmp_path):
    if not can_isolate_network():
        pytest.skip("this user cannot create a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    # Nothing else is inherited, so that only mammoseg itself can have switched the telemetry off.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    image = make_dicom(make_breast_phantom((80, 40, 12)), tmp_path / "a.dcm")
    script = Path(__file__).with_name("isolated_analysis.py")
    command = [*UNSHARE, sys.executable, script, image, models["mass_model"], tmp_path / "out"]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=400).stdout

    outcomes = json.loads(output.splitlines()[-1])
    assert outcomes.pop("control") == 1
    assert len(outcomes) == 5
    assert outcomes == {kind: ["ok", 0] for kind in outcomes}
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_import_overrides_an_environment_that_allows_telemetry():
    code = "import os, sys, mammoseg; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == ["1", "False"]
