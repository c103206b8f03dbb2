"""Reading DICOM images, headers and Segmentations."""
