"""Launching the training loop with Fabric, in one process for each device.

The process that has locked the run directory starts the others itself. Fabric's launcher would run the caller's whole
program again in each. Under Slurm it starts none and trusts the number of tasks, which could skip samples.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision, Precision
from lightning.fabric.plugins.environments import LightningEnvironment
from torch import distributed

from mammoseg.core.errors import MammosegError
from mammoseg.training.engine.global_state import preserve_global_state
from mammoseg.training.engine.hardware import Hardware
from mammoseg.training.engine.loop import TrainingLoop
from mammoseg.training.engine.signal_handling import SignalLatch

_WORKER_PROGRAM = f"from {__name__} import run_worker; run_worker()"
_LOOP_FILE, _RENDEZVOUS_FILE = "loop.pickle", "rendezvous"
_READY_LINE = b"ready\n"


class _ExternalProcessEnvironment(LightningEnvironment):
    """Tells Fabric that the processes exist and which one this is, whatever the environment variables say."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.rank

    def node_rank(self) -> int:
        return 0


class _AutocastOnlyPrecision(MixedPrecision):
    """Mixed precision that leaves the batch in float32, since faint calcium is below bfloat16's resolution."""

    def convert_input(self, data: Any) -> Any:
        return data


def is_multi_task_job() -> bool:
    """Return whether srun or torchrun may have started this same command several times."""
    return any(os.environ.get(name, "1") != "1" for name in ("SLURM_NTASKS", "WORLD_SIZE"))


def launch_training(loop: TrainingLoop, callbacks: Sequence[object]) -> int | None:
    """Run a training loop on all of its devices. Returns the signal that stopped it, if one did.

    Args:
        loop: The loop of rank 0. Each other process gets a copy.
        callbacks: Fabric callbacks, which run in this process only.
    """
    with ExitStack() as stack:
        if loop.hardware.devices > 1:
            temporary_directory = Path(stack.enter_context(TemporaryDirectory()))
            (temporary_directory / _LOOP_FILE).write_bytes(pickle.dumps(loop))
            stack.enter_context(_start_workers(temporary_directory, loop.hardware.devices))
            stack.enter_context(_join_process_group(temporary_directory, loop.hardware, rank=0))
        return _run_loop(loop, 0, callbacks)


def run_worker() -> None:
    """The main function of each process but rank 0. Its arguments are the temporary directory and the rank."""
    temporary_directory, rank = Path(sys.argv[1]), int(sys.argv[2])
    loop = pickle.loads((temporary_directory / _LOOP_FILE).read_bytes())

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # nothing is ever sent, so this returns when rank 0 has exited
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.write(sys.stdout.fileno(), _READY_LINE)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # rank 0 reads no further, so the pipe could fill
    with (
        suppress(MammosegError),  # rank 0 raises and reports the same error
        preserve_global_state(),
        _join_process_group(temporary_directory, loop.hardware, rank),
    ):
        _run_loop(loop, rank, [])


@contextmanager
def _start_workers(temporary_directory: Path, device_count: int) -> Iterator[None]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        workers = []
        for rank in range(1, device_count):
            command = [sys.executable, "-c", _WORKER_PROGRAM, str(temporary_directory), str(rank)]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for rank, worker in enumerate(workers, start=1):
            if not any(line.endswith(_READY_LINE) for line in worker.stdout or ()):
                raise MammosegError(f"the training process of device {rank} could not start")
        yield
        for worker in workers:
            worker.wait()


@contextmanager
def _join_process_group(temporary_directory: Path, hardware: Hardware, rank: int) -> Iterator[None]:
    """The rendezvous is through a file, so that two runs on one machine cannot compete for a port."""
    is_cuda = hardware.accelerator == "cuda"
    distributed.init_process_group(
        "nccl" if is_cuda else "gloo",
        store=distributed.FileStore(str(temporary_directory / _RENDEZVOUS_FILE), hardware.devices),
        rank=rank,
        world_size=hardware.devices,
        device_id=torch.device("cuda", rank) if is_cuda else None,
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _run_loop(loop: TrainingLoop, rank: int, callbacks: Sequence[object]) -> int | None:
    hardware = loop.hardware
    precision = Precision()
    if hardware.precision != "fp32":
        precision = _AutocastOnlyPrecision(
            "bf16-mixed" if hardware.precision == "bf16" else "16-mixed", hardware.accelerator
        )
    fabric = Fabric(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        strategy="ddp" if hardware.devices > 1 else "auto",
        plugins=[_ExternalProcessEnvironment(rank), precision],
        callbacks=list(callbacks),
    )
    fabric.launch()
    with SignalLatch() as signals:
        loop.run(fabric, signals)
    return signals.received
