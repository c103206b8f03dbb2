"""A manifest's own columns in images.csv."""

from phantoms import make_breast_phantom, make_dicom, read_csv_rows


def test_manifest_columns_override_header_facts_and_never_measurements(analyze, tmp_path):
    for name in "ab":
        make_dicom(make_breast_phantom(), tmp_path / f"{name}.dcm", InstitutionName="From header")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("image,institution,density,density_score\na.dcm,From manifest,4,9\nb.dcm,,,\n")

    first, second = read_csv_rows(analyze(manifest, report=False).out / "images.csv")

    assert (first["institution"], second["institution"]) == ("From manifest", "From header")
    assert (first["density"], first["density_category"]) == ("4", "A")
    assert first["manifest_density_score"] == "9"
    assert float(first["density_score"]) < 1.5
