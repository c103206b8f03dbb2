"""Output directories and private files. Windows behaviour is simulated."""

import stat
import subprocess
from pathlib import Path

import pytest
from phantoms import make_labelled_dataset

import mammoseg
from mammoseg import MammosegError
from mammoseg.core import filesystem
from mammoseg.core.output_directory import open_output_directory


def write_table(directory, text, **options):
    with open_output_directory(directory, "test", ["table.csv"]) as output_directory:
        with output_directory.replace_file("table.csv", **options) as path:
            path.write_text(text)
        return output_directory.locked_files


def read_visible_files(directory):
    return {path.name: path.read_text() for path in directory.rglob("[!.]*") if path.is_file()}


def lock_file(monkeypatch, locked_path):
    """Refuse to replace or rename a file, as Windows does while Excel has it open."""
    for method_name in ("replace", "rename"):

        def move_unless_locked(source, target, move=getattr(Path, method_name)):  # noqa: B008
            if locked_path in (source, target):
                raise PermissionError(13, "Access is denied")
            return move(source, target)

        monkeypatch.setattr(Path, method_name, move_unless_locked)


def test_locked_file_gets_a_new_version_beside_it_until_it_is_closed(tmp_path, monkeypatch, caplog):
    write_table(tmp_path, "first")
    with monkeypatch.context() as patch:
        lock_file(patch, tmp_path / "table.csv")
        assert write_table(tmp_path, "first") == []
        assert write_table(tmp_path, "second") == write_table(tmp_path, "third") == [tmp_path / "table.csv"]
    assert read_visible_files(tmp_path) == {"table.csv": "first", "table.new.csv": "third"}
    assert "table.csv is open in another program" in caplog.text
    assert write_table(tmp_path, "fourth") == []
    assert read_visible_files(tmp_path) == {"table.csv": "fourth"}


def test_locked_file_that_was_edited_is_retained(tmp_path, monkeypatch):
    write_table(tmp_path, "first")
    (tmp_path / "table.csv").write_text("edited")
    lock_file(monkeypatch, tmp_path / "table.csv")
    write_table(tmp_path, "second")
    assert read_visible_files(tmp_path) == {"table.csv": "edited", "table.new.csv": "second"}


def test_edited_input_of_later_commands_stays_in_place(tmp_path, caplog):
    write_table(tmp_path, "imported", preserve_user_edits=True)
    (tmp_path / "table.csv").write_text("completed")
    write_table(tmp_path, "imported", preserve_user_edits=True)
    assert read_visible_files(tmp_path) == {"table.csv": "completed", "table.new.csv": "imported"}
    assert "was edited" in caplog.text


def test_temporary_file_of_a_killed_run_is_deleted(tmp_path):
    leftover, user_file = tmp_path / ".0123456789ab.partial.csv", tmp_path / ".notes.partial.csv"
    leftover.touch()
    user_file.touch()
    write_table(tmp_path, "text")
    assert (leftover.exists(), user_file.exists()) == (False, True)


@pytest.mark.slow
def test_commands_refuse_a_locked_directory(analyze, models, tmp_path):
    manifest = make_labelled_dataset(tmp_path / "data", patients=1)
    with open_output_directory(tmp_path / "out", "another", []):
        with pytest.raises(MammosegError, match="in use"):
            analyze(manifest)
        with pytest.raises(MammosegError, match="in use"):
            mammoseg.evaluate(manifest, tmp_path / "out", model=models["mass_model"])


def test_private_file_has_mode_600(tmp_path):
    filesystem.create_private_file(tmp_path / "key")
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


def test_private_file_on_windows_loses_its_inherited_permissions(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(filesystem, "is_windows", lambda: True)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command))
    filesystem.create_private_file(tmp_path / "key")
    ((program, path, *options),) = commands
    assert (program.name, path) == ("icacls.exe", tmp_path / "key")
    assert options == ["/inheritance:r", "/grant:r", "*S-1-3-4:F", "*S-1-5-18:F", "*S-1-5-32-544:F"]


def test_rename_on_windows_outlasts_a_brief_lock(tmp_path, monkeypatch):
    errors, replace = [PermissionError(13, "Access is denied")], Path.replace

    def replace_after_errors(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    monkeypatch.setattr(filesystem, "is_windows", lambda: True)
    monkeypatch.setattr(Path, "replace", replace_after_errors)
    filesystem.write_file(tmp_path / "record.json", "{}")
    assert (tmp_path / "record.json").read_text() == "{}"
