"""Opening and classifying inputs. An input is a file on disk or a member of a zip archive; a Path names both."""

import hashlib
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from mammoseg.core.errors import MammosegError, NotAMammogram, describe_error
from mammoseg.images.io import archive

DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".dic", ".ima"})
RASTER_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".jpg", ".jpeg", ".pgm", ".ppm", ".pnm", ".bmp"})
VOLUME_MASK_SUFFIXES = (".nrrd", ".nii", ".nii.gz")
GZIP_SIGNATURE = b"\x1f\x8b"

_PREFIX_BYTES = 256
_NIFTI_PREFIX_BYTES = 4096  # Enough for a gzip header and the compressed NIfTI header.
_RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"P5\n", b"P5 ")
_FIRST_DICOM_GROUPS = (b"\x02\x00", b"\x08\x00")  # A DICOM file without a preamble starts with one of these.
_DICOMDIR_SOP_CLASS = b"1.2.840.10008.1.3.10"
_APPLE_DOUBLE_SIGNATURE = b"\x00\x05\x16\x07"
_UNSUPPORTED_ARCHIVE_SIGNATURES = (b"7z\xbc\xaf", b"Rar!", GZIP_SIGNATURE, b"\xfd7zXZ")
_ZIP_BASED_SUFFIXES = {".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".jar", ".npz", ".pt", ".pth", ".ckpt"}


def expand_input(path: Path) -> list[Path]:
    """Return a zip archive's members, or the files that a DICOMDIR lists, or else `[path]`.

    An archive or DICOMDIR inside an archive is not expanded. `get_non_image_reason` reports it.

    Args:
        path: A file, which may be missing.
    """
    try:
        if not path.is_file():
            return [path]
        prefix = _read_prefix(path)
    except OSError:
        return [path]  # Reading the image reports the cause.
    with add_path_to_errors(path):
        if _is_dicomdir(path, prefix):
            from mammoseg.images.io.dicom.dicomdir import list_dicomdir_files

            return list_dicomdir_files(path)
        if _is_zip(path, prefix):
            zip_archive = archive.open_archive(path)
            if not zip_archive.members:
                raise MammosegError("the archive is empty")
            if path.suffix.lower() == ".zip" or not zip_archive.is_document:
                return [path / name for name in sorted(zip_archive.members)]
    return [path]


def open_input(path: Path) -> BinaryIO:
    """Open an input for binary reading.

    Args:
        path: A file or zip member.
    """
    try:
        mode = path.stat().st_mode
    except (NotADirectoryError, FileNotFoundError):
        return archive.find_member(path).open()
    if stat.S_ISREG(mode):
        return path.open("rb")
    if stat.S_ISDIR(mode):
        next(path.iterdir(), None)  # An unlistable directory may contain images, so it must raise an OSError.
    raise NotAMammogram("not a regular file")


def get_stat_signature(path: Path) -> str:
    """Return a cheap token that changes whenever an input's content may have changed.

    Args:
        path: A file or zip member.

    Raises:
        OSError: If the input is missing or unavailable.
    """
    try:
        status = path.stat()
    except (NotADirectoryError, FileNotFoundError):
        try:
            info = archive.find_member(path).info
        except MammosegError as error:
            raise OSError(f"{path}: {error}") from None
        return f"{info.file_size}-{info.CRC:08x}"
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def compute_content_digest(path: Path) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 hash of an input's bytes.

    Args:
        path: A file or zip member.

    Raises:
        MammosegError: If the input is unreadable.
    """
    with add_path_to_errors(path), open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]  # type: ignore[call-overload]


def get_non_image_reason(path: Path) -> str | None:
    """Return why an input is not an image file, from its name and first bytes. None for an image or unreadable file.

    Args:
        path: A file or zip member.
    """
    try:
        detect_image_format(path)
    except NotAMammogram as error:
        return str(error)
    except Exception:  # An unreadable file may be an image. Reading it reports the cause.
        return None
    return None


def detect_image_format(path: Path) -> Literal["dicom", "raster"]:
    """Detect an image's format from its first bytes. The name only distinguishes a damaged image from another file.

    Args:
        path: A file or zip member.

    Raises:
        NotAMammogram: If it is not an image file.
        MammosegError: If it is named like an image, but is empty or has no known signature.
    """
    prefix = _read_prefix(path)
    suffix = path.suffix.lower()
    if _is_dicomdir(path, prefix):
        raise NotAMammogram("a DICOMDIR index, not an image")
    if _is_dicom(prefix):
        return "dicom"
    if prefix.startswith(_APPLE_DOUBLE_SIGNATURE):
        raise NotAMammogram("macOS metadata for another file")
    if prefix.startswith(_RASTER_SIGNATURES) or (prefix and suffix in RASTER_SUFFIXES):
        return "raster"
    if _is_zip(path, prefix):
        raise NotAMammogram("a zip archive, not an image; one that lies inside another archive is not opened")
    if path.name.lower().endswith(VOLUME_MASK_SUFFIXES):
        raise NotAMammogram("an NRRD or NIfTI file; these formats are read as masks only")
    if prefix.startswith(_UNSUPPORTED_ARCHIVE_SIGNATURES):
        raise NotAMammogram("an archive other than zip; unpack it first")
    # DICOM files are often named by their UID, or have no extension.
    has_no_extension = not path.name.startswith(".") and (not suffix or suffix[1:].isdigit())
    has_blank_preamble = not prefix[:128].strip(b"\0")
    if suffix in DICOM_SUFFIXES | RASTER_SUFFIXES or (has_no_extension and has_blank_preamble):
        raise MammosegError("not a DICOM file, or a truncated one" if prefix else "the file is empty")
    raise NotAMammogram("not a DICOM, PNG, TIFF, JPEG or PGM file")


def detect_mask_format(path: Path) -> Literal["nrrd", "nifti", "dicom", "raster"]:
    """Detect a mask's format from its first bytes.

    Args:
        path: A file or zip member.

    Raises:
        NotAMammogram: If it is not a mask file.
        MammosegError: If it is named like a mask, but is empty or has no known signature.
    """
    prefix = _read_prefix(path, _NIFTI_PREFIX_BYTES)
    if prefix.startswith(b"NRRD"):
        return "nrrd"
    if _is_nifti(prefix):
        return "nifti"
    if path.name.lower().endswith(VOLUME_MASK_SUFFIXES):
        raise MammosegError("not an NRRD or NIfTI file, or a truncated one")
    try:
        return detect_image_format(path)
    except NotAMammogram:
        raise NotAMammogram("not a PNG, TIFF, JPEG, PGM, BMP, DICOM, NRRD or NIfTI mask") from None


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert any exception to a MammosegError that starts with a path. Decoders raise exceptions of every type.

    Args:
        path: The input that is being read.
    """
    try:
        yield
    except MammosegError as error:
        raise type(error)(f"{path}: {error}") from None
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"damaged or truncated ({describe_error(error)[:200]})"
        raise MammosegError(f"{path}: cannot be read: {reason}") from error


def _read_prefix(path: Path, byte_count: int = _PREFIX_BYTES) -> bytes:
    with open_input(path) as file:
        return file.read(byte_count)


def _is_dicom(prefix: bytes) -> bool:
    has_preamble = prefix[128:132] == b"DICM"
    return has_preamble or (prefix.startswith(_FIRST_DICOM_GROUPS) and prefix[3:4] == b"\0")


def _is_dicomdir(path: Path, prefix: bytes) -> bool:
    if _is_dicom(prefix):
        return _DICOMDIR_SOP_CLASS in prefix
    return path.name.upper() == "DICOMDIR"


def _is_nifti(prefix: bytes) -> bool:
    if prefix.startswith(GZIP_SIGNATURE):
        with suppress(zlib.error):
            prefix = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(prefix, _NIFTI_PREFIX_BYTES)
    return prefix[344:348] == b"n+1\0" or prefix[4:8] == b"n+2\0"


def _is_zip(path: Path, prefix: bytes) -> bool:
    suffix = path.suffix.lower()
    is_image = _is_dicom(prefix) or prefix.startswith((_APPLE_DOUBLE_SIGNATURE, *_RASTER_SIGNATURES))
    if is_image or suffix in _ZIP_BASED_SUFFIXES:
        return False
    return suffix == ".zip" or prefix.startswith(archive.SIGNATURES)
