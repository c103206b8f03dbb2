"""The files for deploying and citing mammoseg. No image is built: the containers' commands run on the host."""

import json
import os
import re
import runpy
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from peers import HOST, ORTHANC_PATH, Orthanc, make_study_image, requires_orthanc, send_datasets, wait_until
from phantoms import run_cli

import mammoseg

ROOT = Path(__file__).parents[2]


def read_instructions(dockerfile, name):
    """Return the arguments of each instruction called `name`."""
    return re.findall(rf"^{name} (.*)$", (ROOT / dockerfile).read_text(), re.MULTILINE)


def read_command(dockerfile, name):
    (arguments,) = read_instructions(dockerfile, name)
    return json.loads(arguments[arguments.index("[") :])


def test_the_containers_are_unprivileged_and_their_files_exist():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    context_entries = re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for service, dockerfile in (("mammoseg", "Dockerfile"), ("orthanc", services["orthanc"]["build"]["dockerfile"])):
        assert (services[service]["read_only"], services[service]["cap_drop"]) == (True, ["ALL"])
        assert all(port.startswith("127.0.0.1:") for port in services[service].get("ports", ()))
        assert read_instructions(dockerfile, "USER")[-1] not in ("0", "root")
        for arguments in read_instructions(dockerfile, "COPY"):
            for source in arguments.split()[:-1]:
                assert (ROOT / source).exists()
                assert Path(source).parts[0] in context_entries


@pytest.mark.slow
@requires_orthanc
@pytest.mark.skipif(not shutil.which("echoscu", path=os.defpath), reason="dcmtk is not installed")
def test_the_commands_of_the_containers_forward_analyse_and_store_a_study(start_node_process, stack, tmp_path):
    # Only the paths, hosts and ports are replaced, and Orthanc's web server is switched off.
    settings = json.loads((ROOT / "deploy/orthanc.json").read_text())
    settings["LuaScripts"] = [str(ROOT / "deploy" / name) for name in settings["LuaScripts"]]
    del settings["RegisteredUsers"]
    stack.callback((orthanc := Orthanc(tmp_path / "orthanc", **settings)).kill)
    assert read_command("deploy/orthanc.Dockerfile", "CMD")[0] == os.path.realpath(ORTHANC_PATH)

    assert read_command("Dockerfile", "CMD") == ["mammoseg", "serve", "--config", "/etc/mammoseg.toml"]
    assert "deploy/mammoseg.toml /etc/mammoseg.toml" in read_instructions("Dockerfile", "COPY")
    options = "--config", ROOT / "deploy/mammoseg.toml", "--host", HOST, "--destination", orthanc.address
    process, _ = start_node_process(*options, port=orthanc.client_port, idle_timeout=2)
    orthanc.start(DicomAlwaysAllowEcho=True)

    images = [make_study_image(1, seed, ImageLaterality=side) for seed, side in enumerate("LR")]
    assert send_datasets(orthanc.port, images) == {0}
    wait_until(lambda: orthanc.list_series("1.2.1")[:3] == [("MG", 2), ("OT", 2), ("SEG", 2)])
    wait_until(lambda: [modality for modality, _ in orthanc.list_series("1.2.1")[3:]] == ["SR"])

    program, host, _ = read_command("deploy/orthanc.Dockerfile", "HEALTHCHECK")
    subprocess.run([shutil.which(program, path=os.defpath), host, str(orthanc.port)], check=True)
    container_directory = tomllib.loads((ROOT / "deploy/mammoseg.toml").read_text())["out"]
    _, *arguments = read_command("Dockerfile", "HEALTHCHECK")
    arguments[arguments.index(container_directory)] = tmp_path / "out"
    assert run_cli(*arguments).returncode == 0
    process.terminate()
    assert process.wait(60) == 0
    assert run_cli(*arguments).returncode == 1


def test_the_conformance_statement_is_current():
    format_statement = runpy.run_path(ROOT / "scripts/conformance_statement.py")["format_statement"]
    assert (ROOT / "docs/conformance.md").read_text() == format_statement(), "run scripts/conformance_statement.py"


def test_the_package_and_its_citation_have_one_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert citation["version"] == project["version"] == mammoseg.__version__
