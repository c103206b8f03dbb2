"""Reading masks from DICOM Segmentations, NRRD files and NIfTI files."""

import gzip

import highdicom as hd
import nibabel
import nrrd
import numpy as np
import pytest
from hypothesis import given
from image_helpers import RANDOM_GENERATORS
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from phantoms import corrupt_bytes, make_breast_phantom, make_dicom, make_disc_mask
from pydicom import uid

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.read import read_mask

SHAPE = (61, 45)  # With an odd pixel count, the frames of a binary Segmentation start inside a byte.
FIRST_MASS = make_disc_mask(20, 10, 5, SHAPE)
SECOND_MASS = make_disc_mask(40, 20, 7, SHAPE)
ARTERY = make_disc_mask(55, 35, 3, SHAPE)
MASS_CODE, BAC_CODE, TISSUE_CODE = "129788004", "237897009", "85756007"
CODED_SEGMENTS = [("One", MASS_CODE, FIRST_MASS), ("Two", BAC_CODE, ARTERY), ("Three", MASS_CODE, SECOND_MASS)]
LABELLED_SEGMENTS = [
    ("mass 1", TISSUE_CODE, FIRST_MASS),
    ("Arterial calcification", TISSUE_CODE, ARTERY),
    ("Tumor", TISSUE_CODE, SECOND_MASS),
]
ITK_AFFINE = np.diag([-0.1, -0.1, 1, 1])  # The RAS affine of an image with the identity direction in LPS.


def write_segmentation(directory, segments, segmentation_type="BINARY"):
    """Write `seg.dcm` with highdicom. Each segment is (label, SNOMED CT code, mask)."""
    source = make_dicom(make_breast_phantom(shape=SHAPE), PatientSex="F", StudyTime="", StudyID="", AccessionNumber="")
    source.PatientOrientation = ["A", "F"]
    descriptions = []
    for number, (label, code, _) in enumerate(segments, 1):
        concept = hd.sr.CodedConcept(code, "SCT", "x")
        descriptions.append(hd.seg.SegmentDescription(number, label, concept, concept, "MANUAL"))
    layers = np.stack([mask for *_, mask in segments], axis=-1)[None].astype(np.uint8)
    series_and_equipment = uid.generate_uid(), 1, uid.generate_uid(), 1, "Acme", "M", "1", "1"
    segmentation = hd.seg.Segmentation([source], layers, segmentation_type, descriptions, *series_and_equipment)
    segmentation.save_as(directory / "seg.dcm")
    return directory / "seg.dcm"


def write_slicer_segmentation(directory, masks_by_name):
    label_map = sum(label * mask for label, mask in enumerate(masks_by_name.values(), 1)).astype(np.uint8)
    header = {}
    for index, name in enumerate(masks_by_name):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": 0, f"Segment{index}_LabelValue": index + 1}
    nrrd.write(str(directory / "m.seg.nrrd"), label_map[None], header, index_order="C")
    return directory / "m.seg.nrrd"


def make_reoriented_nifti(axis_codes):
    """Return the first mass as ITK saves it, resampled by NiBabel to other axis directions."""
    image = nibabel.Nifti1Image(FIRST_MASS.T[..., None].astype(np.uint8), ITK_AFFINE)
    return image.as_reoriented(ornt_transform(io_orientation(ITK_AFFINE), axcodes2ornt(axis_codes)))


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("segments", [CODED_SEGMENTS, LABELLED_SEGMENTS], ids=["coded", "labelled"])
def test_segmentation_gives_the_segments_of_the_task(tmp_path, segments, segmentation_type):
    path = write_segmentation(tmp_path, segments, segmentation_type)
    assert np.array_equal(read_mask(path, SHAPE, "mass"), FIRST_MASS | SECOND_MASS)
    assert np.array_equal(read_mask(path, SHAPE, "bac"), ARTERY)
    with pytest.raises(MammosegError, match=r"seg\.dcm: it has segments for bac and mass"):
        read_mask(path)


@pytest.mark.parametrize("segments", [CODED_SEGMENTS[:1], [("Pectoral muscle", TISSUE_CODE, FIRST_MASS)]])
def test_named_segment_is_not_used_for_another_task(tmp_path, segments):
    with pytest.raises(MammosegError, match="no segment for bac"):
        read_mask(write_segmentation(tmp_path, segments), SHAPE, "bac")


def test_unnamed_segments_are_used_for_any_task(tmp_path):
    segments = [("Segment_1", TISSUE_CODE, FIRST_MASS), ("Segment_2", TISSUE_CODE, SECOND_MASS)]
    assert np.array_equal(read_mask(write_segmentation(tmp_path, segments), SHAPE, "bac"), FIRST_MASS | SECOND_MASS)


def test_segment_added_in_slicer_joins_the_only_named_task(tmp_path):
    path = write_slicer_segmentation(tmp_path, {"Mass": FIRST_MASS, "Segment_2": SECOND_MASS, "Nipple": ARTERY})
    assert np.array_equal(read_mask(path, SHAPE, "mass"), FIRST_MASS | SECOND_MASS)
    with pytest.raises(MammosegError, match="no segment for bac"):
        read_mask(path, SHAPE, "bac")


def test_unnamed_segment_beside_two_tasks_is_an_error(tmp_path):
    path = write_slicer_segmentation(tmp_path, {"Mass": FIRST_MASS, "BAC": ARTERY, "Segment_3": SECOND_MASS})
    with pytest.raises(MammosegError, match="segment 3 has a default name"):
        read_mask(path, SHAPE, "mass")


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("slice_axis", [(), (1,)], ids=["2D", "3D"])
def test_nrrd_without_segments_is_read(tmp_path, encoding, slice_axis):
    nrrd.write(str(tmp_path / "m.nrrd"), FIRST_MASS.T.reshape(45, 61, *slice_axis).astype("i2"), {"encoding": encoding})
    assert np.array_equal(read_mask(tmp_path / "m.nrrd", SHAPE, "mass"), FIRST_MASS)


def test_layered_and_cropped_slicer_segmentation_is_read(tmp_path):
    layers = np.array([FIRST_MASS + 2 * ARTERY, SECOND_MASS], np.uint8)[:, 10:, 3:].transpose(0, 2, 1)[..., None]
    header = {
        "kinds": ["list", "domain", "domain", "domain"],
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), np.diag([0.1, 0.1, 1])]),
        "space origin": [0.3, 1.0, 0],
        "Segmentation_ReferenceImageExtentOffset": "3 10 0",
        "Segment2_Tags": "TerminologyEntry:Slicer~SCT^49755003^Altered~SCT^4147007^Mass~^^|",
    }
    for index, (name, layer, label) in enumerate([("Mass 1", 0, 1), ("BAC", 0, 2), ("Segment_3", 1, 1)]):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": layer, f"Segment{index}_LabelValue": label}
    path = tmp_path / "m.seg.nrrd"
    nrrd.write(str(path), layers, header)
    assert np.array_equal(read_mask(path, SHAPE, "mass"), FIRST_MASS | SECOND_MASS)
    assert np.array_equal(read_mask(path, SHAPE, "bac"), ARTERY)


@pytest.mark.parametrize("axis_codes", ["LPS", "RPS", "LAS", "RAS", "PLS", "ALS", "ARI", "SLP"])
@pytest.mark.parametrize("file_format", ["NIfTI", "NRRD in LPS", "NRRD in RAS"])
def test_mask_with_reoriented_axes_is_aligned_with_its_image(tmp_path, file_format, axis_codes):
    image = make_reoriented_nifti(axis_codes)
    path = tmp_path / ("m.nii.gz" if file_format == "NIfTI" else "m.nrrd")
    if file_format == "NIfTI":
        image.to_filename(path)
    else:
        is_lps = file_format == "NRRD in LPS"
        affine = np.diag([-1, -1, 1, 1]) @ image.affine if is_lps else image.affine
        header = {
            "space": "left-posterior-superior" if is_lps else "right-anterior-superior",
            "space directions": affine[:3, :3].T,
            "space origin": affine[:3, 3],
        }
        nrrd.write(str(path), np.asarray(image.dataobj), header)
    assert np.array_equal(read_mask(path, SHAPE), FIRST_MASS)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(
    "affine",
    [None, np.eye(4), np.diag([0.1, 0.1, 1, 1]), np.eye(4)[[2, 0, 1, 3]]],
    ids=["none", "eye", "mm", "sagittal"],
)
@pytest.mark.parametrize("name", ["m.nii", "m.nii.gz"])
def test_nifti_without_axial_geometry_has_the_grid_of_its_image(tmp_path, image_class, affine, name):
    labels = (FIRST_MASS + 3.0 * SECOND_MASS).T
    image_class(labels if name == "m.nii" else labels[..., None], affine).to_filename(tmp_path / name)
    assert np.array_equal(read_mask(tmp_path / name, SHAPE), FIRST_MASS | SECOND_MASS)


@pytest.mark.parametrize(("shape", "reason"), [((4, 4, 4), "several slices"), ((30000, 30000, 1), "limit")])
def test_nifti_volume_is_refused(tmp_path, shape, reason):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    (tmp_path / "m.nii").write_bytes(header.binaryblock + bytes(4 + 4 * 64))
    with pytest.raises(MammosegError, match=rf"m\.nii: .*{reason}"):
        read_mask(tmp_path / "m.nii")


@pytest.mark.parametrize(
    ("fields", "content", "reason"),
    [
        ("sizes: 50000 50000 1\nencoding: raw", b"", "limit"),
        ("sizes: 4 4 4\nencoding: raw", bytes(64), "several slices"),
        ("sizes: 4 4 1\nencoding: gzip", gzip.compress(bytes(10**6)), "damaged"),
        ("sizes: 4 4 1\nencoding: raw\ndata file: other.raw", b"", "another file"),
    ],
    ids=["huge", "volume", "longer than declared", "detached"],
)
def test_invalid_nrrd_is_refused(tmp_path, fields, content, reason):
    (tmp_path / "m.nrrd").write_bytes(f"NRRD0004\ntype: uint8\ndimension: 3\n{fields}\n\n".encode() + content)
    with pytest.raises(MammosegError, match=rf"m\.nrrd: .*{reason}"):
        read_mask(tmp_path / "m.nrrd")


@pytest.mark.slow
def test_corrupt_mask_gives_a_mask_or_an_error_without_identifiers(tmp_path):
    nrrd.write(str(tmp_path / "m.nrrd"), FIRST_MASS.T.astype("u1"))
    make_reoriented_nifti("LPS").to_filename(tmp_path / "m.nii")
    paths = [write_segmentation(tmp_path, CODED_SEGMENTS), tmp_path / "m.nrrd", tmp_path / "m.nii"]
    contents = {path: path.read_bytes() for path in paths}

    @given(RANDOM_GENERATORS)
    def read_corrupt_files(rng):
        for path, content in contents.items():
            path.write_bytes(corrupt_bytes(content, rng))
            try:
                assert read_mask(path, SHAPE, "mass").shape == SHAPE
            except MammosegError as error:
                assert path.name in str(error)
                assert "SECRET" not in str(error)

    read_corrupt_files()
