"""What analysis writes: tables, masks, previews, the HTML report and DICOM objects."""
