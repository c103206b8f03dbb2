"""The DICOM results, read back with highdicom, dcmqi and dicom3tools."""

import shutil
import subprocess
import sysconfig

import highdicom as hd
import nrrd
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies
from peers import list_dciodvfy_errors, requires_dciodvfy
from phantoms import make_breast_phantom, make_dicom, make_disc_mask, save_image
from pydicom import uid
from pydicom.pixels import pack_bits

import mammoseg
from mammoseg.analysis.publish import publish_reads
from mammoseg.images.io.read import read_mask
from mammoseg.outputs.dicom.segmentation import convert_to_cielab, pack_binary_frames
from mammoseg.results.annotations import ReadStore
from mammoseg.studies.reviewed import save_grade

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DISCS = (80, 40, 12), (160, 60, 20)
STRIPPED_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "StudyDate", "Modality"),
    *("PatientName", "PatientID", "PixelSpacing", "ImageLaterality", "ViewPosition"),
)
SOURCES = {
    "ordinary": (
        DISCS,
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "TÉST^ÉÉ", "PatientOrientation": ["A", "F"]},
    ),
    "no finding": ((), {}),
    "no finding, no spacing": ((), {"PixelSpacing": None}),
    "stripped": (DISCS, dict.fromkeys(STRIPPED_KEYWORDS)),
    "invalid": (DISCS, {"PatientBirthDate": "00000000", "PatientSex": "W", "StudyID": "x" * 30, "StudyTime": "25:61"}),
    "synthesized": (DISCS, {"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 1}),
}


@pytest.fixture(scope="module", params=SOURCES)
def results(request, models, density_model, tmp_path_factory):
    discs, attributes = SOURCES[request.param]
    directory = tmp_path_factory.mktemp("dicom")
    pixels = make_breast_phantom(*discs)[:239, :179].copy()  # Each frame ends inside a byte.
    source = make_dicom(pixels, directory / "a.dcm", **attributes)
    results = mammoseg.analyze(
        source, directory / "out", workers=0, dicom=True, report=False, density_model=density_model, **models
    )
    assert not results.errors
    return results


@pytest.fixture
def analyze_to_report(analyze, tmp_path):
    """Analyse `tmp_path/in`, and return the report of the study `1.2.3`."""

    def analyze_to_report(**options):
        (path,) = analyze(tmp_path / "in", dicom=True, report=False, **options).out.glob("dicom/1.2.3/report-*")
        return hd.sr.srread(path)

    return analyze_to_report


def test_the_segmentation_reads_back_as_the_masks(results):
    (record,) = results
    segmentation = hd.seg.segread(results.out / record.dicom.segmentation)
    frames = segmentation.pixel_array.reshape(-1, *record.shape) > 0
    mass_count = len(record.masses)
    assert [frame.sum() for frame in frames[:mass_count]] == [mass.area_px for mass in record.masses]
    assert np.array_equal(frames[:mass_count].any(axis=0), read_mask(results.out / record.mass.mask))
    if record.bac:
        assert np.array_equal(frames[mass_count], read_mask(results.out / record.bac.mask))
        assert segmentation.get_segment_description(mass_count + 1).segmented_property_type.value == "237897009"
    assert segmentation.FrameOfReferenceUID.is_valid
    source = pydicom.dcmread(record.path)
    for dataset in map(pydicom.dcmread, (results.out / "dicom").rglob("*.dcm")):
        assert dataset.StudyInstanceUID == source.get("StudyInstanceUID", segmentation.StudyInstanceUID)
        assert dataset.PatientID == source.get("PatientID", "")
        assert dataset.PatientName == source.get("PatientName", "")
        assert "research" in dataset.SeriesDescription


@requires_dciodvfy
def test_dciodvfy_finds_no_error(results):
    paths = list((results.out / "dicom").rglob("*.dcm"))
    assert [list_dciodvfy_errors(path) for path in paths] == [[], [], []]


@pytest.mark.slow
def test_dcmqi_puts_each_segment_on_the_pixels_of_its_mask(results, tmp_path):
    (record,) = results
    reader = shutil.which("segimage2itkimage", path=sysconfig.get_path("scripts"))
    arguments = "--inputDICOM", results.out / record.dicom.segmentation, "--outputDirectory", tmp_path
    subprocess.run([reader, *arguments], check=True, capture_output=True)
    volumes = [nrrd.read(path, index_order="C") for path in sorted(tmp_path.glob("*.nrrd"))]
    layers = np.concatenate([values for values, _ in volumes]) > 0
    assert np.array_equal(layers[: max(1, len(record.masses))].any(axis=0), read_mask(results.out / record.mass.mask))
    if record.bac:
        assert np.array_equal(layers[-1], read_mask(results.out / record.bac.mask))
    step = 0.2 if record.header.spacing else 1
    assert np.diag(volumes[0][1]["space directions"])[:2] == pytest.approx([step, step])


@given(numpy_strategies.arrays(bool, numpy_strategies.array_shapes(min_dims=3, max_dims=3, max_side=7)))
def test_frames_are_packed_as_pydicom_packs_them(frames):
    assert pack_binary_frames(frames) == pack_bits(frames.astype(np.uint8))


@pytest.mark.parametrize("color", [(255, 176, 0), (64, 196, 255), (255, 255, 255), (3, 0, 9)])
def test_segment_colors_agree_with_highdicom(color):
    assert convert_to_cielab(color) == pytest.approx(hd.color.CIELabColor.from_rgb(*color).value, abs=30)


def test_the_report_holds_the_measurements_and_each_version_has_a_new_uid(analyze_to_report, tmp_path):
    make_dicom(make_breast_phantom(DISCS[0]), tmp_path / "in/a.dcm")
    first = analyze_to_report()
    assert analyze_to_report().SOPInstanceUID == first.SOPInstanceUID
    added_path = make_dicom(make_breast_phantom(DISCS[1]), tmp_path / "in/b.dcm", ImageLaterality="R")
    second = analyze_to_report()
    assert first.SOPInstanceUID in second.PredecessorDocumentsSequence[0].to_json()
    areas = sorted(
        (group.finding_type.value, area.unit.value, area.value)
        for group in second.content.get_volumetric_roi_measurement_groups()
        for area in group.get_measurements()[:1]
    )
    assert areas == [
        (code, "mm2", pytest.approx(make_disc_mask(*disc).sum() * 0.04))
        for code in ("129788004", "237897009")
        for disc in DISCS
    ]
    assert "A stand-in bac model." in second.to_json()

    added_path.unlink()
    third = analyze_to_report(prune=True)
    assert (third.ObservationUID, third.InstanceNumber) == (first.ObservationUID, 3)
    assert len({first.SOPInstanceUID, second.SOPInstanceUID, third.SOPInstanceUID}) == 3


@requires_dciodvfy
@pytest.mark.parametrize(("series_per_image", "series_count"), [(False, 3), (True, 4)])
def test_each_kind_of_object_has_one_series(series_per_image, series_count, analyze, tmp_path):
    for seed, side in enumerate("LR"):
        make_dicom(make_breast_phantom(DISCS[0], seed=seed), tmp_path / f"in/{side}.dcm", ImageLaterality=side)
    output_directory = analyze(tmp_path / "in", dicom=True, report=False, series_per_image=series_per_image).out
    paths = list(output_directory.rglob("*.dcm"))
    assert (len(paths), len({pydicom.dcmread(path).SeriesInstanceUID for path in paths})) == (5, series_count)
    # dcentvfy checks that instances agree on the attributes of their patient, study and series.
    messages = subprocess.run(["dcentvfy", *paths], capture_output=True, text=True).stderr.splitlines()
    assert [message for message in messages if "Different information entities" not in message] == []


def test_the_overlay_has_the_side_the_view_and_a_true_scale(analyze, tmp_path):
    source = make_dicom(make_breast_phantom(DISCS[0]), tmp_path / "a.dcm", ImageLaterality="R", ViewPosition="CC")
    (record,) = results = analyze(source, dicom=True, report=False)
    overlay = pydicom.dcmread(results.out / record.dicom.capture)
    assert (overlay.ImageLaterality, overlay.ImageComments.splitlines()[0]) == ("R", "Right CC")
    assert overlay.PixelSpacing == pytest.approx([0.2, 0.2])
    # The scale bar is the only long white run at the right edge: 20 mm are 100 pixels.
    white_counts = (overlay.pixel_array[:, -120:] == 255).all(axis=2).sum(axis=1)
    assert 100 <= white_counts.max() <= 104


@requires_dciodvfy
def test_a_task_without_a_mask_gets_a_report_and_an_overlay(analyze_to_report, tmp_path):
    make_dicom(make_breast_phantom(), tmp_path / "in/a.dcm", SOPInstanceUID="1.9")
    report = analyze_to_report(task="density")
    paths = sorted((tmp_path / "out/dicom").rglob("*.dcm"))
    assert [(pydicom.dcmread(path).Modality, list_dciodvfy_errors(path)) for path in paths] == [("OT", []), ("SR", [])]
    summary, image_group = report.content.get_image_measurement_groups()
    assert image_group.source_images[0].referenced_sop_instance_uid == "1.9"
    assert image_group.get_measurements()[0].value == summary.get_measurements()[0].value
    assert image_group.get_qualitative_evaluations()[0].value == summary.get_qualitative_evaluations()[0].value


def test_the_report_gives_the_change_or_why_it_is_blank_and_notes_a_synthesized_view(analyze_to_report, tmp_path):
    make_dicom(make_breast_phantom(DISCS[1]), tmp_path / "in/now.dcm", ImageType=["DERIVED", "PRIMARY", "GENERATED_2D"])
    text = analyze_to_report().to_json()
    assert "The BAC change is not measured: there is no earlier study" in text
    assert "synthesized" in text
    earlier = {
        "StudyInstanceUID": "1.2.2",
        "StudyDate": "20220131",
        "ImageType": ["DERIVED", "PRIMARY", "GENERATED_2D"],
    }
    make_dicom(make_breast_phantom(DISCS[0]), tmp_path / "in/earlier.dcm", **earlier)
    summary = analyze_to_report().content.get_image_measurement_groups()[0]
    values = {measurement.name.value: measurement.value for measurement in summary.get_measurements()}
    expected_pixels = make_disc_mask(*DISCS[1]).sum() - make_disc_mask(*DISCS[0]).sum()
    assert values["bac-change"] == pytest.approx(expected_pixels * 0.04)


@requires_dciodvfy
def test_a_person_is_the_observer_of_a_readers_grade(analyze, tmp_path):
    results = analyze(make_dicom(make_breast_phantom(), tmp_path / "a.dcm"), dicom=True, report=False)
    save_grade(results.studies[0], ReadStore(results.out), "Reader É", 2, task="bac")
    publish_reads(results.out)
    (path,) = results.out.glob("dicom/*/report-*")
    groups = hd.sr.srread(path).content.get_image_measurement_groups(tracking_uid=None)
    (group,) = [group for group in groups if group.tracking_identifier == "Reader's grade"]
    observer_type, observer_name = group[0].ContentSequence[:2]
    assert (observer_type.value.meaning, observer_name.value) == ("Person", "Reader É")
    assert group.get_qualitative_evaluations()[-1].value.value == "bac-moderate"
    assert list_dciodvfy_errors(path) == []


def test_results_are_skipped_as_input_and_other_formats_get_none(analyze, tmp_path):
    source = make_dicom(make_breast_phantom(), tmp_path / "a.dcm")
    shutil.copytree(analyze(source, dicom=True).out / "dicom", tmp_path / "again")
    inputs = [tmp_path / "again", save_image(tmp_path / "b.png", make_breast_phantom())]
    *dicom_records, png_record = analyze(inputs, out=tmp_path / "second", dicom=True)
    assert [record.status for record in dicom_records] == ["skipped"] * 3
    assert (png_record.status, png_record.dicom) == ("ok", None)
