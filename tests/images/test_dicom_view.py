"""The laterality, view and kind of a DICOM image, and the objects that are skipped."""

import pytest
from image_helpers import SMALL_PHANTOM, assert_one_warning, write_test_dicom
from phantoms import make_sequence_item
from pydicom import uid
from pydicom.sr.codedict import codes

from mammoseg.core.errors import NotAMammogram, UnsupportedViewError
from mammoseg.images.io.read import read_file_identity, read_mammogram
from mammoseg.images.mammogram import WHITE
from mammoseg.images.view_names import is_special_view, parse_view_label

SECONDARY_CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
WITHOUT_VIEW = {"ImageLaterality": None, "ViewPosition": None}


def make_image_type(*values):
    return {"ImageType": ["DERIVED", "PRIMARY", *values]}


def make_view_modifier(**code_attributes):
    view = make_sequence_item(CodeValue="399162004", ViewModifierCodeSequence=[make_sequence_item(**code_attributes)])
    return {"ViewCodeSequence": [view]}


def read_header(directory, **attributes):
    return read_mammogram(write_test_dicom(directory, **attributes)).header


@pytest.mark.parametrize(
    ("text", "laterality", "view"),
    [
        ("RCC", "R", "CC"),
        ("LEFT CC", "L", "CC"),
        ("l-mlo", "L", "MLO"),
        ("MLO_R", "R", "MLO"),
        ("Rt Breast Medio-Lateral Oblique", "R", "MLO"),
        ("R MAMMOGRAPHY, MLO", "R", "MLO"),
        ("LMLO", "L", "MLO"),
        ("MLOR", "R", "MLO"),
        ("Mamma links kraniokaudal", "L", "CC"),
        ("R2 CC", "", "CC"),
        ("LML", "L", "ML"),
        ("LLM", "L", "LM"),
        ("LM", "", "LM"),
        ("LMO", "", "LMO"),
        ("RMCC", "R", "CC"),
        ("LCCID", "L", "CC"),
        ("RXCCL", "R", "XCCL"),
        ("cranio-caudal exaggerated laterally", "", "XCCL"),
        ("Left and right CC", "", "CC"),
        ("L CC + MLO", "L", ""),
        ("Bilateral screening, L first", "", ""),
        ("Traitement de l'image", "", ""),
        ("MAMMO SCREENING", "", ""),
    ],
)
def test_view_label_is_parsed_from_free_text(text, laterality, view):
    assert parse_view_label(text) == (laterality, view)


@pytest.mark.parametrize(
    ("attributes", "laterality", "view"),
    [
        ({"ViewPosition": "RIGHT MLO"}, "R", "MLO"),
        ({"ViewPosition": "LCC"}, "L", "CC"),
        ({"SeriesDescription": "R MLO"}, "R", "MLO"),
        ({"ViewPosition": "UNKNOWN", "SeriesDescription": "R MLO"}, "R", "MLO"),
        ({"ProtocolName": "L CC ComboHD"}, "L", "CC"),
        ({"Modality": "CR", "AcquisitionDeviceProcessingDescription": "R MAMMOGRAPHY, MLO"}, "R", "MLO"),
        ({"Modality": "DX", "ProtocolName": "Mammography left"}, "L", ""),
        ({"ViewCodeSequence": [make_sequence_item(CodeValue="Y-X1771")]}, "", "XCCM"),
        ({"ViewCodeSequence": [make_sequence_item(CodeValue="99", CodeMeaning="cranio-caudal")]}, "", "CC"),
        ({"PatientOrientation": "MLO"}, "", "MLO"),
        ({"ImageLaterality": "L", "ViewPosition": "CC", "SeriesDescription": "R MLO"}, "L", "CC"),
        ({"ImageLaterality": "B", "ViewPosition": "CV", "SeriesDescription": "R CC"}, "", "CV"),
        ({"StudyDescription": "Left MLO"}, "", ""),
    ],
)
def test_free_text_fills_a_missing_laterality_or_view(tmp_path, attributes, laterality, view):
    header = read_header(tmp_path, **WITHOUT_VIEW | attributes)
    assert (header.laterality, header.view) == (laterality, view)


def test_every_standard_view_code_is_known(tmp_path):
    views = {
        read_file_identity(write_test_dicom(tmp_path, ViewCodeSequence=[item], ViewPosition=None)).header.view
        for item in (make_sequence_item(CodeValue=code.value) for code in codes.CID4014.concepts.values())
    }
    assert views == {"CC", "MLO", "ML", "LM", "LMO", "FB", "SIO", "ISO", "XCCL", "XCCM", "SPECIMEN"}


@pytest.mark.parametrize("code", codes.CID4015.concepts.values(), ids=lambda code: code.meaning)
def test_every_view_modifier_but_implant_displacement_is_special(tmp_path, code):
    header = read_header(tmp_path, **make_view_modifier(CodeValue=code.value))
    assert header.special_view == (code.meaning != "Implant Displaced")


@pytest.mark.parametrize(
    ("attributes", "is_special"),
    [
        ({}, False),
        *[({"PaddleDescription": name}, True) for name in ("10CM SPOT", "7.5cm Spot", "MAG_18")],
        *[({"SeriesDescription": name}, True) for name in ("R MCC", "LSMLO", "L CC spot compression")],
        *[({"SeriesDescription": name}, True) for name in ("R AT", "L CV", "Left axillary tail", "Cleavage view")],
        *[({"ViewPosition": name}, True) for name in ("RMML", "AT", "CV")],
        (make_image_type("TOMO_SCOUT"), True),
        (make_image_type("POSTFIRE_MINUS"), True),
        (make_view_modifier(CodeMeaning="Magnification"), True),
        *[({"SeriesDescription": name}, False) for name in ("LMLO", "R ML", "LLM", "MAMMO IMAGE", "L XCCM")],
        ({"SeriesDescription": "Screening at site 2"}, False),
        ({"PaddleDescription": "24X29 FAST", "StudyDescription": "Diagnostic with spot views"}, False),
    ],
)
def test_special_view_is_recognised_in_any_description(tmp_path, attributes, is_special):
    assert read_header(tmp_path, **attributes).special_view == is_special


def test_manifest_view_names_are_classified():
    assert all(map(is_special_view, ["AT", "cv", "R-AT", "LAT", "MLO AT", "LCCRL"]))
    assert not any(map(is_special_view, ["CC", "MLO", "ML", "Left lat", "XCCL", ""]))


@pytest.mark.parametrize(
    "attributes",
    [{"PartialView": "YES"}, {"PartialViewCodeSequence": [make_sequence_item(CodeValue="255549009")]}],
)
def test_partial_view_is_flagged(tmp_path, attributes):
    mammogram = read_mammogram(write_test_dicom(tmp_path, **attributes))
    assert mammogram.header.partial_view
    assert_one_warning(mammogram, "partial view")
    assert not read_header(tmp_path, PartialView="NO").partial_view


def test_implant_is_flagged(tmp_path):
    assert_one_warning(read_mammogram(write_test_dicom(tmp_path, BreastImplantPresent="YES")), "implant")
    assert read_header(tmp_path, SeriesDescription="R CCID").implant
    assert read_header(tmp_path, BreastImplantPresent="NO").implant is False
    assert read_header(tmp_path).implant is None


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"ProtocolName": "L CC ComboHD", "StudyDescription": "Screening with tomosynthesis and C-View"}, "digital"),
        ({"SeriesDescription": "MAMMO SCREENING", "QualityControlImage": "NO"}, "digital"),
        (make_image_type("TOMOSYNTHESIS", "GENERATED_2D"), "synthesized"),
        (make_image_type("TOMO_2D"), "synthesized"),
        ({"SeriesDescription": "R CC C-View"}, "synthesized"),
        ({"SeriesDescription": "L MLO S-View", "VolumetricProperties": "VOLUME"}, "synthesized"),
        (SECONDARY_CAPTURE | {"ConversionType": "DF"}, "film"),
        (SECONDARY_CAPTURE | {"ConversionType": "WSD", "SeriesDescription": "full mammogram images"}, ""),
    ],
)
def test_image_kind_is_read(tmp_path, attributes, kind):
    assert read_header(tmp_path, **attributes).kind == kind


def test_synthesized_view_is_read_from_functional_groups(tmp_path):
    shared_groups = make_sequence_item(
        PixelMeasuresSequence=[make_sequence_item(PixelSpacing=[0.1, 0.12])],
        FrameVOILUTSequence=[make_sequence_item(WindowCenter=1000, WindowWidth=2000)],
        FrameAnatomySequence=[make_sequence_item(FrameLaterality="R")],
    )
    path = write_test_dicom(
        tmp_path,
        SOPClassUID=uid.BreastTomosynthesisImageStorage,
        NumberOfFrames=1,
        SharedFunctionalGroupsSequence=[shared_groups],
        ViewCodeSequence=[make_sequence_item(CodeValue="399162004")],
        PixelSpacing=None,
        **WITHOUT_VIEW,
    )
    mammogram = read_mammogram(path)
    header = mammogram.header
    assert (header.laterality, header.view, header.spacing.row, header.spacing.column) == ("R", "CC", 0.1, 0.12)
    assert mammogram.pixels[120, 10] == pytest.approx(SMALL_PHANTOM[120, 10] / 2000 * WHITE, rel=0.01)


@pytest.mark.parametrize(
    ("attributes", "reason", "is_breast_view"),
    [
        (SECONDARY_CAPTURE | {"SeriesDescription": "R MLO Tomosynthesis Reconstruction"}, "preview", True),
        (SECONDARY_CAPTURE | {"SeriesDescription": "L CC Tomosynthesis Projection"}, "preview", True),
        (SECONDARY_CAPTURE | {"raw_elements": [(0x7E011010, "OB", bytes(100))]}, "preview", True),
        (make_image_type("TOMO", "RIGHT"), "slice", True),
        (make_image_type("TOMOSYNTHESIS", "NONE"), "slice", True),
        ({"VolumetricProperties": "VOLUME"}, "slice", True),
        (make_image_type("TOMO_PROJ"), "projection", True),
        ({"NumberOfFrames": 60}, "volume", True),
        ({"PresentationIntentType": "FOR PROCESSING"}, "raw FOR PROCESSING", True),
        (SECONDARY_CAPTURE | {"SeriesDescription": "SecurView Secondary Capture"}, "screenshot", False),
        ({"SeriesDescription": "Screen Save"}, "screenshot", False),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screenshot", False),
        (SECONDARY_CAPTURE | {"ConversionType": "SD"}, "document", False),
        ({"QualityControlImage": "YES", "PresentationIntentType": "FOR PROCESSING"}, "quality", False),
        ({"SeriesDescription": "ACR Phantom"}, "quality", False),
        ({"SeriesDescription": "R Specimen"}, "specimen", False),
        ({"ViewCodeSequence": [make_sequence_item(CodeValue="127457009")]}, "specimen", False),
        (make_image_type("", "SUBTRACTION"), "subtracted", False),
        (make_image_type("POST_CONTRAST", "ADDITION"), "contrast", False),
        ({"Modality": "US"}, "US", False),
        ({"Modality": "CT"}, "CT", False),
        ({"Modality": "DX", "BodyPartExamined": "CHEST", "ViewPosition": "PA"}, "CHEST", False),
        ({"Modality": "CR", "ViewPosition": "PA"}, "radiograph", False),
        ({"SOPClassUID": uid.MammographyCADSRStorage}, "CAD SR", False),
        ({"Manufacturer": "mammoseg"}, "written by mammoseg", False),
    ],
)
def test_skipped_object_has_a_reason_and_an_identity(tmp_path, attributes, reason, is_breast_view):
    path = write_test_dicom(tmp_path, **attributes)
    with pytest.raises(NotAMammogram, match=reason) as raised:
        read_mammogram(path)
    assert isinstance(raised.value, UnsupportedViewError) == is_breast_view
    identity = read_file_identity(path)
    assert identity.may_be_breast_view == is_breast_view
    assert (identity.header.patient, identity.header.laterality) == ("P1", "L")


def test_dicomdir_class_is_skipped(tmp_path):
    with pytest.raises(NotAMammogram, match="DICOMDIR"):
        read_header(tmp_path, SOPClassUID=uid.MediaStorageDirectoryStorage)


@pytest.mark.parametrize(
    "attributes", [{"Modality": None, "SOPClassUID": None}, {"Modality": "OT"}, {"Modality": "CR"}]
)
def test_research_export_and_film_are_read(tmp_path, attributes):
    assert read_mammogram(write_test_dicom(tmp_path, **attributes)).pixels.shape == SMALL_PHANTOM.shape
