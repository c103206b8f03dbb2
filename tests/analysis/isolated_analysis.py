"""Analyse one image in each kind of process. `test_telemetry.py` runs this inside a new network namespace.

    python isolated_analysis.py DICOM MASS_MODEL OUTPUT_DIRECTORY

The last line of output is JSON: for each kind, its status and the increase in the namespace's traffic counters.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pydicom
from peers import HOST, find_free_port, send_datasets, wait_until
from phantoms import build_cli_command, read_csv_rows

import mammoseg
from mammoseg.analysis.executors import launcher

# Nothing outside loopback has a route, so an attempt to reach it is counted, and so is a DNS query on loopback.
COUNTERS = "IpOutNoRoutes", "Ip6OutNoRoutes", "UdpOutDatagrams", "Udp6OutDatagrams"


def read_counters():
    values = {}
    lines = Path("/proc/net/snmp").read_text().splitlines()
    for name_line, value_line in zip(lines[::2], lines[1::2], strict=True):
        protocol, *names = name_line.split()
        values |= {protocol[:-1] + name: value for name, value in zip(names, value_line.split()[1:], strict=True)}
    if Path("/proc/net/snmp6").exists():
        values |= dict(line.split() for line in Path("/proc/net/snmp6").read_text().splitlines())
    return sum(int(values.get(name, 0)) for name in COUNTERS)


def run_in_this_process(image, model, out):
    mammoseg.analyze(image, out, task="mass", mass_model=model, workers=0)


def run_in_forked_worker(image, model, out):
    subprocess.run(
        build_cli_command("analyze", image, "--out", out, "--task", "mass", "--mass-model", model, "--dicom")
    )


def run_in_spawned_worker(image, model, out):
    launcher._CAN_FORK = False
    mammoseg.analyze(image, out, task="mass", mass_model=model, workers=1)


def run_in_dask_worker(image, model, out):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host=HOST, dashboard_address=None) as cluster:
        mammoseg.analyze(image, out, task="mass", mass_model=model, scheduler=cluster.scheduler_address)


def run_in_node(image, model, out):
    port = find_free_port()
    options = "--port", port, "--quiet-seconds", 0, "--workers", 1, "--task", "mass", "--mass-model", model
    with subprocess.Popen(build_cli_command("serve", "--out", out, *options)) as node:
        try:
            wait_until(lambda: send_datasets(port, [pydicom.dcmread(image)]))
            wait_until(lambda: read_csv_rows(out / "images.csv"))
        finally:
            node.terminate()


def count_datagram_to_self():
    """Show that the counters work, with one datagram to a socket of this process."""
    initial_count = read_counters()
    with socket.socket(type=socket.SOCK_DGRAM) as own_socket:
        own_socket.bind((HOST, 0))
        own_socket.sendto(b"control", own_socket.getsockname())
    return read_counters() - initial_count


def main():
    image, model, output_directory = map(Path, sys.argv[1:])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("this must run in a network namespace that has only loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    outcomes = {"control": count_datagram_to_self()}
    for run in (run_in_this_process, run_in_forked_worker, run_in_spawned_worker, run_in_dask_worker, run_in_node):
        initial_count = read_counters()
        out = output_directory / run.__name__
        run(image, model, out)
        outcomes[run.__name__] = [read_csv_rows(out / "images.csv")[0]["status"], read_counters() - initial_count]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
