"""The settings of a node, and the file that may hold them."""

import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError
from mammoseg.dimse.addresses import ListenerConfig, RemoteAE
from mammoseg.outputs.dicom.common import RESULT_KINDS, ObjectKind


@dataclass(frozen=True)
class DeliveryConfig:
    """Where results are sent, and which."""

    destination: RemoteAE
    object_kinds: Sequence[ObjectKind] = RESULT_KINDS
    withdraw_superseded: bool = False  # also reject the objects that a newer analysis or report has replaced


@dataclass(frozen=True)
class NodeConfig:
    """Everything about a node but the analysis settings."""

    listener: ListenerConfig
    delivery: DeliveryConfig | None = None
    idle_timeout_seconds: float = 10  # from a study's last image to its analysis
    max_object_bytes: int = 10**9
    retention_days: float | None = None  # of received images; None for ever
    worker_count: int | None = None
    # Identifies the analysis options that the user specified. Stored studies are analysed again when it changes.
    options_digest: str = ""
    reanalyze: bool = False  # analyse stored studies again even if `options_digest` is unchanged


def parse_object_kinds(names: Sequence[str]) -> tuple[ObjectKind, ...]:
    """Return the kinds with these `names`, or all kinds if there are no names.

    Args:
        names: The values of `--send`.
    """
    known_names = [kind.name for kind in RESULT_KINDS]
    for name in names:
        if name not in known_names:
            raise MammosegError(f"--send must list any of {', '.join(known_names)}, got {name!r}")
    return tuple(kind for kind in RESULT_KINDS if not names or kind.name in names)


def read_config_file(path: Path, option_names: Collection[str], path_options: Collection[str]) -> dict[str, Any]:
    """Read a TOML file whose keys are the names of options.

    Args:
        path: The file.
        option_names: The valid keys, with underscores. The file may have hyphens in their place.
        path_options: The keys whose values are paths, which are relative to the file's directory.
    """
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MammosegError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise MammosegError(f"{path}: not a UTF-8 TOML file: {error}") from None
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in option_names:
            suggestions = get_close_matches(name, option_names, n=1)
            hint = f"; did you mean {suggestions[0].replace('_', '-')!r}?" if suggestions else ""
            raise MammosegError(f"{path}: {key!r} is not an option of `mammoseg serve`{hint}")
        if name in values:
            raise MammosegError(f"{path}: {key!r} is given twice")
        values[name] = str(path.absolute().parent / str(value)) if name in path_options else value
    return values
