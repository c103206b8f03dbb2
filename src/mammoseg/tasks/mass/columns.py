"""The mass task's table and report columns."""

from functools import partial
from typing import get_args

from mammoseg.tasks.columns import Column, ReportColumn
from mammoseg.tasks.mass.location import Depth

_shareable = partial(Column, shareable=True)

IMAGE_COLUMNS = (
    _shareable("mass_count", "Number of mass detections", "integer"),
    _shareable("mass_area_px", "Total area of the mass detections", "integer", "pixels"),
    _shareable("mass_area_mm2", "Total area of the mass detections", "float", "mm²"),
)

STUDY_COLUMNS = (
    _shareable("mass_count", "Number of mass detections on all views; one lesion may count in each", "integer"),
    _shareable("mass_lesions", "Number of lesions, after matching detections between standard views", "integer"),
    _shareable("mass_lesions_both_views", "Number of lesions detected on both a CC and an MLO view", "integer"),
)

FINDING_COLUMNS = (
    _shareable("mass", "Number of the detection in its image, from 1, by descending confidence", "integer"),
    _shareable("x", "Column of the centroid, from 0 at the left", "float", "pixels"),
    _shareable("y", "Row of the centroid, from 0 at the top", "float", "pixels"),
    _shareable("left", "First column of the bounding box", "integer", "pixels"),
    _shareable("top", "First row of the bounding box", "integer", "pixels"),
    _shareable("width", "Width of the bounding box", "integer", "pixels"),
    _shareable("height", "Height of the bounding box", "integer", "pixels"),
    _shareable("area_px", "Area of the mass", "integer", "pixels"),
    _shareable("diameter_px", "Longest diameter of the mass", "float", "pixels"),
    _shareable("area_mm2", "Area of the mass", "float", "mm²"),
    _shareable("diameter_mm", "Longest diameter of the mass", "float", "mm"),
    _shareable("confidence", "Calibrated probability that it is a mass, or else its mean pixel probability", "float"),
    _shareable("lesion", "Number of its lesion in the study; matched detections share it", "integer"),
    Column("paired_image", "The image of the matched detection on another view"),
    _shareable("paired_mass", "Number of the matched detection in that image", "integer"),
    _shareable("nipple_distance_mm", "Distance from the estimated nipple to the centroid", "float", "mm"),
    _shareable("depth", "Third of the breast that contains the centroid", "category", categories=get_args(Depth)),
)

IMAGE_REPORT_COLUMNS = (ReportColumn("mass_count", "Mass detections"),)
STUDY_REPORT_COLUMNS = (*IMAGE_REPORT_COLUMNS, ReportColumn("mass_lesions_both_views", "Masses on both views"))
