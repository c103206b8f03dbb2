"""The CPUs and the memory that this process may use, in a container, a service or a Slurm job."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_V2 = ""  # version 2 has one hierarchy, whose controller name is blank


def get_cpu_count() -> int:
    """Return the minimum of the limits set by the machine, CPU affinity, cgroup quotas and Slurm.

    joblib and loky have a function for this, but it misses nested cgroups, and is slow to import.
    """
    limits = [
        _get_affinity_cpu_count(),
        _get_slurm_cpu_count(),
        _get_environment_count("LOKY_MAX_CPU_COUNT"),
        *_iter_cgroup_cpu_quotas(),
    ]
    return min(limit for limit in limits if limit > 0)


def get_memory_limit_bytes() -> int:
    """Return the minimum of the limits set by the machine, cgroups and Slurm.

    Dask has a function for this, but it misses the nested cgroups of systemd and Slurm.
    """
    import psutil

    limits = [psutil.virtual_memory().total]
    for directory in _iter_cgroup_directories(_CGROUP_V2):
        limits += _read_integers(directory / "memory.max")
        limits += _read_integers(directory / "memory.high")
    for directory in _iter_cgroup_directories("memory"):
        limits += _read_integers(directory / "memory.limit_in_bytes")
    slurm_megabytes = _get_environment_count("SLURM_MEM_PER_NODE")
    if not slurm_megabytes:
        slurm_megabytes = _get_environment_count("SLURM_MEM_PER_CPU") * _get_slurm_cpu_count()
    if slurm_megabytes:
        limits.append(slurm_megabytes * 2**20)
    return min(limits)


def _get_affinity_cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):  # not on Windows or macOS
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _get_slurm_cpu_count() -> int:
    return _get_environment_count("SLURM_CPUS_PER_TASK") or _get_environment_count("SLURM_CPUS_ON_NODE")


def _get_environment_count(name: str) -> int:
    """Return the value of an environment variable, or 0 if it is not a non-negative integer."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _iter_cgroup_cpu_quotas() -> Iterator[int]:
    """Yield the quota of this process's cgroup and of each ancestor, in CPUs, rounded up."""
    settings = [_read_integers(directory / "cpu.max") for directory in _iter_cgroup_directories(_CGROUP_V2)]
    for directory in _iter_cgroup_directories("cpu"):
        quota = _read_integers(directory / "cpu.cfs_quota_us")
        period = _read_integers(directory / "cpu.cfs_period_us")
        settings.append(quota + period)
    for setting in settings:
        match setting:
            case [quota_us, period_us] if quota_us > 0:  # version 1 writes -1 for no limit
                yield math.ceil(quota_us / period_us)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directory of this process's cgroup for `controller`, and of each ancestor."""
    try:
        lines = _PROCESS_CGROUP_FILE.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, cgroup_path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        cgroup = Path(cgroup_path.lstrip("/"))
        # Controllers that are mounted together, as "cpu,cpuacct", usually have a link under each single name too.
        for mount_name in {controller, controllers}:
            for level in (cgroup, *cgroup.parents):
                yield _CGROUP_ROOT / mount_name / level


def _read_integers(path: Path) -> list[int]:
    """Return the integers in a cgroup file, or [] if it is missing or says "max", which means no limit."""
    try:
        return [int(token) for token in path.read_text().split()]
    except (OSError, ValueError):
        return []
