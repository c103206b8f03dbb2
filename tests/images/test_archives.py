"""Inputs in zip archives and DICOMDIR file sets, and the detection of files that are not images."""

import hashlib
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given
from image_helpers import RANDOM_GENERATORS, SMALL_PHANTOM, write_test_dicom
from phantoms import corrupt_bytes, make_dicom, make_disc_mask, save_image
from pydicom.fileset import FileSet

from mammoseg.core.errors import MammosegError
from mammoseg.images.io import archive
from mammoseg.images.io.read import read_file_identity, read_mammogram, read_mask
from mammoseg.images.io.source import compute_content_digest, expand_input, get_non_image_reason, get_stat_signature


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    """Write an archive. `members` maps each name to bytes, or to the path of a file."""
    with zipfile.ZipFile(path, "w", compression) as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content if isinstance(content, bytes) else content.read_bytes())
    return path


@pytest.fixture
def dicom_path(tmp_path):
    return write_test_dicom(tmp_path, SOPInstanceUID="1.2.3.4.5")


@pytest.fixture
def file_set_directory(tmp_path):
    file_set = FileSet()
    for number in range(3):
        file_set.add(make_dicom(SMALL_PHANTOM, StudyTime="1200", StudyID="1", SeriesNumber=1, InstanceNumber=number))
    file_set.write(tmp_path / "disc")
    return tmp_path / "disc"


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_member_is_read_like_its_file(tmp_path, dicom_path, compression):
    mask = make_disc_mask(9, 9, 5)
    image_paths = {
        "DICOM/IM1": dicom_path,
        "b.tif": save_image(tmp_path / "b.tif", SMALL_PHANTOM),
        "c.png": save_image(tmp_path / "c.png", SMALL_PHANTOM),
    }
    other_members = {"m.png": save_image(tmp_path / "m.png", mask), "directory/": b""}
    zip_path = write_zip(tmp_path / "e.zip", image_paths | other_members, compression)
    assert expand_input(zip_path) == [zip_path / name for name in (*image_paths, "m.png")]
    for name, path in image_paths.items():
        from_member, from_file = read_mammogram(zip_path / name), read_mammogram(path)
        assert np.array_equal(from_member.pixels, from_file.pixels)
        assert from_member.header == from_file.header
        assert compute_content_digest(zip_path / name) == hashlib.sha256(path.read_bytes()).hexdigest()[:20]
    assert np.array_equal(read_mask(zip_path / "m.png"), mask)
    assert read_file_identity(zip_path / "DICOM/IM1").header.patient == "P1"


def test_member_paths_are_unique_and_inside_the_archive(tmp_path):
    names = ["../up", "/root", "win\\dows", "win/dows", "C:/drive"]
    zip_path = write_zip(tmp_path / "e.zip", {name: name.encode() for name in names})
    members = expand_input(zip_path)
    assert all(zip_path in member.resolve().parents for member in members)
    assert len(set(map(compute_content_digest, members))) == len(names)


def test_stat_signature_changes_with_the_content(tmp_path):
    zip_path = write_zip(tmp_path / "e.zip", {"a": b"one", "b": b"two"})
    signatures = {path: get_stat_signature(path) for path in (zip_path / "a", zip_path / "b", zip_path)}
    write_zip(zip_path, {"a": b"one", "b": b"owt", "c": b""})
    assert [path for path in signatures if get_stat_signature(path) == signatures[path]] == [zip_path / "a"]
    for missing_path in (zip_path / "missing", tmp_path / "missing", tmp_path / "missing.zip/a"):
        with pytest.raises(OSError):
            get_stat_signature(missing_path)


def test_central_directory_is_read_once(tmp_path, monkeypatch):
    zip_path = write_zip(tmp_path / "e.zip", {f"{number}.txt": b"x" for number in range(30)})
    zip_file_spy = Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zipfile, "ZipFile", zip_file_spy)
    assert all(get_non_image_reason(member) for member in expand_input(zip_path))
    assert zip_file_spy.call_count == 1


def test_unusable_archive_is_an_error_with_the_reason(tmp_path, dicom_path, monkeypatch):
    content = bytearray(write_zip(tmp_path / "e.zip", {"a": dicom_path}).read_bytes())
    (tmp_path / "cut.zip").write_bytes(content[:-100])
    content[content.rindex(b"PK\x01\x02") + 8] |= 1  # The encryption flag.
    (tmp_path / "locked.zip").write_bytes(content)
    write_zip(tmp_path / "blank.zip", {})
    write_zip(tmp_path / "many.zip", dict.fromkeys("abcd", b""))
    monkeypatch.setattr(archive, "MAX_MEMBERS", 3)
    for name, reason in {"cut": "truncated", "locked": "encrypted", "blank": "empty", "many": "limit"}.items():
        with pytest.raises(MammosegError, match=rf"{name}\.zip: .*{reason}"):
            expand_input(tmp_path / f"{name}.zip")


def test_member_over_the_limit_does_not_affect_other_members(tmp_path, dicom_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBER_BYTES", 1000)
    zip_path = write_zip(tmp_path / "e.zip", {"bomb": bytes(10**6), "image": dicom_path})
    assert read_mammogram(zip_path / "image").pixels.shape == SMALL_PHANTOM.shape
    for read_function in (read_mammogram, compute_content_digest):
        with pytest.raises(MammosegError, match=r"bomb: .*limit"):
            read_function(zip_path / "bomb")


def test_member_with_a_changed_pixel_fails_its_checksum(tmp_path, dicom_path):
    content = bytearray(write_zip(tmp_path / "e.zip", {"a": dicom_path}, zipfile.ZIP_STORED).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "e.zip").write_bytes(content)
    with pytest.raises(MammosegError, match="damaged"):
        read_mammogram(tmp_path / "e.zip/a")


def test_corrupt_archive_gives_an_image_or_an_error(tmp_path, dicom_path):
    content = write_zip(tmp_path / "e.zip", {"a": dicom_path}).read_bytes()

    @given(RANDOM_GENERATORS)
    def read_corrupt_archive(rng):
        # `corrupt_bytes` favours the start, and a zip file's directory is at its end.
        corrupted = corrupt_bytes(content[::-1], rng)[::-1]
        path = tmp_path / f"{hashlib.sha256(corrupted).hexdigest()}.zip"
        path.write_bytes(corrupted)
        try:
            for member in expand_input(path):
                assert read_mammogram(member).header.patient == "P1"
        except MammosegError as error:
            assert path.name in str(error)

    read_corrupt_archive()


def test_documents_and_nested_archives_are_not_expanded(tmp_path, dicom_path):
    xlsxwriter.Workbook(tmp_path / "book.xlsx").close()
    (tmp_path / "book").write_bytes((tmp_path / "book.xlsx").read_bytes())
    inner_zip = write_zip(tmp_path / "inner.zip", {"a": dicom_path})
    nested_zip = write_zip(tmp_path / "outer.zip", {"inner.zip": inner_zip}) / "inner.zip"
    for path in (dicom_path, tmp_path / "book.xlsx", tmp_path / "book", tmp_path / "missing", tmp_path, nested_zip):
        assert expand_input(path) == [path]
    assert "inside another archive" in get_non_image_reason(nested_zip)


def test_damaged_image_is_not_classified_as_a_non_image(tmp_path, dicom_path):
    non_images = {"notes.txt": b"hello", "README": b"hello", "._a.dcm": b"\0\5\x16\7", "a.7z": b"7z\xbc\xaf"}
    damaged_images = {
        "b.dcm": b"hello",
        "IM1": b"",
        "IM2": bytes(128) + b"DI",
        "c.png": b"",
        "d.txt": dicom_path.read_bytes()[:200],
    }
    for name, content in (non_images | damaged_images).items():
        (tmp_path / name).write_bytes(content)
        assert bool(get_non_image_reason(tmp_path / name)) == (name in non_images), name
    assert get_non_image_reason(tmp_path / "missing.txt") is None


def test_dicomdir_lists_its_files_in_any_letter_case(file_set_directory):
    for path in sorted(file_set_directory.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.lower()))
    image_paths = sorted(file_set_directory.rglob("im*"))
    assert len(image_paths) == 3
    assert sorted(expand_input(file_set_directory / "dicomdir")) == image_paths
    image_paths[0].unlink()
    assert sum(not path.exists() for path in expand_input(file_set_directory / "dicomdir")) == 1


def test_truncated_dicomdir_is_an_error(file_set_directory):
    path = file_set_directory / "DICOMDIR"
    content = path.read_bytes()
    for length in range(300, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(MammosegError, match="DICOMDIR: a damaged"):
            expand_input(path)
