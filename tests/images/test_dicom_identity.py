"""The patient and study attributes of valid and damaged DICOM files, and rejection notes."""

import re
import struct

import pytest
from image_helpers import SMALL_PHANTOM, write_test_dicom
from phantoms import make_dicom, make_sequence_item, save_image, write_dicom
from pydicom import FileMetaDataset, uid

from mammoseg.core.errors import MammosegError, NotAMammogram
from mammoseg.images.io.read import read_file_identity, read_mammogram
from mammoseg.images.mammogram import FileIdentity, Header, RejectionNote

PATIENT_NAME_TAG = b"\x10\0\x10\0"


def write_key_object_selection(path, title_code, referenced_uids):
    references = [make_sequence_item(ReferencedSOPInstanceUID=referenced) for referenced in referenced_uids]
    dataset = make_sequence_item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID="1.2.9",
        Modality="KO",
        PatientID="P1",
        StudyInstanceUID="1.2.3",
        ConceptNameCodeSequence=[make_sequence_item(CodeValue=title_code, CodingSchemeDesignator="DCM")],
        ContentSequence=[make_sequence_item(ReferencedSOPSequence=[reference]) for reference in references],
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return write_dicom(dataset, path)


def assert_values_are_intact_or_blank(header, intact_header):
    for name, value in header:
        assert not value or value == getattr(intact_header, name), name


def test_descriptive_attributes_are_read(tmp_path):
    path = write_test_dicom(
        tmp_path,
        IssuerOfPatientID="SITE",
        AccessionNumber="A7",
        Manufacturer="Acme",
        ManufacturerModelName="M1",
        PatientSex="M",
        InstitutionName="General Hospital",
        BodyPartThickness=52.5,
        BurnedInAnnotation="YES",
    )
    header = read_mammogram(path).header
    assert (header.issuer, header.accession, header.manufacturer, header.device) == ("SITE", "A7", "Acme", "M1")
    assert (header.sex, header.institution) == ("M", "General Hospital")
    assert (header.compressed_thickness_mm, header.burned_in_annotation) == (52.5, True)

    header = read_mammogram(write_test_dicom(tmp_path, PatientSex="U", BodyPartThickness=0)).header
    assert (header.sex, header.compressed_thickness_mm, header.burned_in_annotation) == ("", None, None)


@pytest.mark.parametrize(
    ("attributes", "age", "birth_date"),
    [
        ({"StudyDate": "20240411"}, 66, "1957-04-12"),
        ({"StudyDate": "20240412", "PatientAge": "000Y"}, 67, "1957-04-12"),
        ({"PatientAge": "052Y", "PatientBirthDate": None}, 52, ""),
        ({"PatientBirthDate": "19000101"}, None, ""),
        ({"PatientBirthDate": "20240131"}, None, ""),
        ({"raw_elements": [("PatientBirthDate", "DA", b"00000000")]}, None, ""),
    ],
)
def test_age_and_birth_date_are_read(tmp_path, attributes, age, birth_date):
    identity = read_file_identity(write_test_dicom(tmp_path, **attributes))
    assert (identity.header.age, identity.birth_date) == (age, birth_date)
    repr_without_uids = re.sub(r"\d+(\.\d+){3,}", "", repr(identity))  # A random UID can contain any year.
    assert "1957" not in repr_without_uids


@pytest.mark.slow
@pytest.mark.parametrize("zero_count", [0, 3000], ids=["truncated", "zero-filled"])
def test_incomplete_file_gives_intact_or_blank_values(tmp_path, zero_count):
    view_codes = [make_sequence_item(CodeValue="399368009")]
    path = write_test_dicom(tmp_path, PatientID="123456", ViewCodeSequence=view_codes)
    content, intact_header = path.read_bytes(), read_file_identity(path).header
    for length in range(0, 900, 5):
        path.write_bytes(content[:length] + bytes(zero_count))
        identity = read_file_identity(path)
        assert_values_are_intact_or_blank(identity.header, intact_header)
        assert identity.may_be_breast_view
    assert identity.header == intact_header


def test_file_truncated_before_its_identifiers_gives_its_instance_uid(tmp_path):
    path = write_test_dicom(tmp_path, SOPInstanceUID="1.2.3.4.5")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"\x08\0\x16\0")])
    assert read_file_identity(path).header == Header(sop_instance_uid="1.2.3.4.5", kind="digital")


@pytest.mark.parametrize("transfer_syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
@pytest.mark.parametrize("start", [0, 200])
def test_identifiers_after_a_damaged_block_are_salvaged(tmp_path, transfer_syntax, filler, start):
    dataset = make_dicom(SMALL_PHANTOM)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    path = write_dicom(dataset, tmp_path / "a.dcm")
    content = bytearray(path.read_bytes())
    stop = content.index(PATIENT_NAME_TAG)
    content[start:stop] = filler * (stop - start)
    path.write_bytes(content)
    header = read_file_identity(path).header
    assert (header.patient, header.study, header.laterality) == ("P1", "1.2.3", "L")


def test_zeros_inside_the_patient_id_never_give_another_patient(tmp_path):
    path = write_test_dicom(tmp_path, PatientID="123456")
    content = bytearray(path.read_bytes())
    start = content.index(b"123456") + 4
    stop = content.index(b"\x20\0\x0d\0")
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)
    assert read_file_identity(path).header.patient == ""
    with pytest.raises(MammosegError, match=r"damaged|truncated"):
        read_mammogram(path)


def test_file_without_a_header_has_a_blank_identity(tmp_path):
    (tmp_path / "empty.dcm").touch()
    for path in (save_image(tmp_path / "a.png", SMALL_PHANTOM), tmp_path / "missing", tmp_path / "empty.dcm"):
        assert read_file_identity(path) == FileIdentity()


def test_element_that_extends_over_the_name_is_never_output(tmp_path, caplog):
    attributes = {"AccessionNumber": "A1", "Manufacturer": "Acme", "InstitutionName": "Site", "SOPInstanceUID": "1.2"}
    path = write_test_dicom(tmp_path, BodyPartExamined="BREAST", **attributes)
    content = path.read_bytes()
    birth_date_end = content.index(b"19570412") + 8
    groups = (b"\2\0", b"\x08\0", b"\x10\0")
    element_offsets = [offset for offset in range(132, birth_date_end - 16) if content[offset : offset + 2] in groups]
    for offset in element_offsets:
        # The length is extended to the end of the birth date, so that the rest of the file remains valid.
        length = struct.pack("<H", birth_date_end - offset - 8)
        path.write_bytes(content[: offset + 6] + length + content[offset + 8 :])
        try:
            mammogram = read_mammogram(path)
            output = f"{mammogram.header} {mammogram.warnings}"
        except MammosegError as error:
            output = f"{error} {error.__cause__}"
        output += f"{read_file_identity(path)} {caplog.text}"
        assert "SECRET" not in output and "19570412" not in output


@pytest.mark.parametrize(
    ("title_code", "reason"),
    [
        ("113001", "Rejected for Quality Reasons"),
        ("113037", "Rejected for Patient Safety Reasons"),
        ("113038", "Incorrect Modality Worklist Entry"),
    ],
)
def test_rejection_note_lists_its_instances(tmp_path, title_code, reason):
    path = write_key_object_selection(tmp_path / "note.dcm", title_code, ["1.2.7", "1.2.8"])
    identity = read_file_identity(path)
    assert identity.rejection_note == RejectionNote(reason=reason, sop_instance_uids=("1.2.7", "1.2.8"))
    assert (identity.header.study, identity.may_be_breast_view) == ("1.2.3", False)
    with pytest.raises(NotAMammogram, match="rejection note"):
        read_mammogram(path)


@pytest.mark.parametrize("title_code", ["113000", "113039"], ids=["Of Interest", "Data Retention Policy Expired"])
def test_other_key_object_selection_rejects_nothing(tmp_path, title_code):
    path = write_key_object_selection(tmp_path / "note.dcm", title_code, ["1.2.7"])
    assert read_file_identity(path).rejection_note is None


def test_truncated_rejection_note_is_an_error(tmp_path):
    path = write_key_object_selection(tmp_path / "note.dcm", "113038", ["1.2.7"])
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(MammosegError, match="rejection note") as raised:
        read_mammogram(path)
    assert not isinstance(raised.value, NotAMammogram)
