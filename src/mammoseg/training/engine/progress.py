"""Reporting a run's progress: a bar, a line for each epoch, `history.csv` and TensorBoard."""

from typing import Self

from lightning.fabric.loggers import TensorBoardLogger
from rich.console import Console
from rich.progress import Progress

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_csv
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.training.engine.loop import TrainingLoop

HISTORY_FILE, TENSORBOARD_DIRECTORY = "history.csv", "tensorboard"


class ProgressReporter:
    """Fabric callback that reports progress, counted from the start of the run. Use it as a context manager.

    Args:
        loop: The run's training loop.
        output_directory: The run directory.
        show: Print to standard error. The files are written either way.
    """

    def __init__(self, loop: TrainingLoop, output_directory: OutputDirectory, *, show: bool) -> None:
        training = loop.recipe.training
        self.output_directory = output_directory
        console = Console(stderr=True, quiet=not show, highlight=False, soft_wrap=True)
        self.bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        total_steps = training.epochs * loop.steps_per_epoch
        self.task_id = self.bar.add_task("Training", total=total_steps, completed=loop.state.step)
        self.logger = _open_tensorboard_logger(output_directory) if training.tensorboard else None

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()
        if self.logger:
            self.logger.finalize("finished")

    def on_step_end(self, loop: TrainingLoop) -> None:
        self.bar.advance(self.task_id)
        if loop.is_at_epoch_end:
            self._report_epoch(loop)

    def _report_epoch(self, loop: TrainingLoop) -> None:
        row = loop.state.history[-1]
        labels = loop.objective.metric_labels
        metrics = ", ".join(f"{label} {row[name]:.3f}" for name, label in labels.items())
        self.bar.console.print(
            f"epoch {row['epoch']}/{loop.recipe.training.epochs}  loss {row['loss']:.4f}  "
            f"validation: {metrics}  {loop.state.seconds / 60:.1f} min"
        )
        with self.output_directory.replace_file(HISTORY_FILE) as temporary_path:
            write_csv(temporary_path, list(row), loop.state.history)
        if self.logger:
            scalars = {"train/loss": row["loss"]} | {f"validation/{name}": row[name] for name in labels}
            self.logger.log_metrics(scalars, step=loop.state.step)


def _open_tensorboard_logger(output_directory: OutputDirectory) -> TensorBoardLogger:
    try:
        return TensorBoardLogger(output_directory.path, name="", version=TENSORBOARD_DIRECTORY)
    except ModuleNotFoundError:
        raise MammosegError("training.tensorboard needs the package tensorboard: pip install tensorboard") from None
