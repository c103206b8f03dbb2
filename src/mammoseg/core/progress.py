"""Progress bars and status messages, on standard error."""

import sys
from collections.abc import Iterable, Iterator


def track_progress[T](items: Iterable[T], label: str, total: int | None, *, show: bool = True) -> Iterator[T]:
    """Yield the items, with a progress bar if standard error is a terminal.

    Args:
        items: The items.
        label: The text beside the bar.
        total: The number of items, or None if it is unknown.
        show: False hides the bar.
    """
    if not (show and sys.stderr and sys.stderr.isatty()):
        yield from items
        return

    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        yield from bar.track(items, total=total, description=label)


def print_message(message: str, *, show: bool = True) -> None:
    """Print a status message.

    Args:
        message: One line of text.
        show: False prints nothing.
    """
    if show:
        print(message, file=sys.stderr)
