import os
from types import SimpleNamespace

import psutil
import pytest

from mammoseg.analysis.executors.process_pool import get_default_worker_count
from mammoseg.core import resource_limits
from mammoseg.inference.model import Model

GB = 2**30


@pytest.fixture
def simulate_host(tmp_path, monkeypatch):
    """A function that sets the cgroup files and Slurm variables of a host with 64 CPUs and 256 GB."""
    monkeypatch.setattr(resource_limits, "_get_affinity_cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GB))
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path / "cgroups")
    monkeypatch.setattr(resource_limits, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    for name in [name for name in os.environ if name.startswith(("SLURM_", "LOKY_"))]:
        monkeypatch.delenv(name)

    def simulate_host(process_cgroups, settings):
        (tmp_path / "cgroup").write_text(process_cgroups)
        for name, value in settings.items():
            if name.startswith(("SLURM_", "LOKY_")):
                monkeypatch.setenv(name, str(value))
            else:
                path = tmp_path / "cgroups" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{value}\n")

    return simulate_host


def make_v1_quota(directory, quota_us):
    return {f"{directory}/cpu.cfs_quota_us": quota_us, f"{directory}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("process_cgroups", "settings", "cpu_count", "worker_count"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 64),
        ("0::/", {"cpu.max": "200000 100000", "memory.max": 4 * GB}, 2, 2),
        ("0::/", {"memory.max": 4 * GB}, 64, 3),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": GB // 2}, 1, 1),
        (
            "0::/job/step",
            {"job/cpu.max": "550000 100000", "job/memory.high": 5 * GB, "job/step/memory.max": "max"},
            6,
            4,
        ),
        ("4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc", {"memory/memory.limit_in_bytes": 3 * GB}, 64, 2),
        ("1:cpu,cpuacct:/job/step", make_v1_quota("cpu/job", 250000) | make_v1_quota("cpu/job/step", -1), 3, 3),
        ("1:cpu,cpuacct:/job/step", make_v1_quota("cpu,cpuacct/job/step", 200000), 2, 2),
        ("", {"SLURM_CPUS_PER_TASK": 4, "SLURM_CPUS_ON_NODE": 16, "SLURM_MEM_PER_NODE": 0}, 4, 4),
        ("", {"LOKY_MAX_CPU_COUNT": 9}, 9, 9),
        ("", {"SLURM_CPUS_ON_NODE": 16, "SLURM_MEM_PER_CPU": 512}, 16, 7),
        ("", {"SLURM_CPUS_PER_TASK": "", "SLURM_MEM_PER_NODE": 6144}, 64, 5),
    ],
)
def test_worker_and_thread_counts_follow_the_limits(
    simulate_host, models, process_cgroups, settings, cpu_count, worker_count
):
    simulate_host(process_cgroups, settings)
    assert (resource_limits.get_cpu_count(), get_default_worker_count()) == (cpu_count, worker_count)
    if cpu_count < 8:
        session_options = Model(models["mass_model"]).session._get_cpu_session().get_session_options()
        assert session_options.intra_op_num_threads == cpu_count
