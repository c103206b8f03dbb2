"""The BAC task's table and report columns."""

from functools import partial

from mammoseg.tasks.bac.grades import BAC_SCALE
from mammoseg.tasks.columns import Column, ReportColumn
from mammoseg.tasks.grade_scale import INDETERMINATE

_shareable = partial(Column, shareable=True)

# An indeterminate grade sorts between none and mild.
_GRADES = (BAC_SCALE.labels[0], INDETERMINATE, *BAC_SCALE.labels[1:])

_GRADE = _shareable("bac_grade", "BAC grade, from bac_area_mm2 and the thresholds", "category", categories=_GRADES)
_LENGTH = _shareable("bac_length_mm", "Total length of the calcified segments in the view", "float", "mm")
_THRESHOLDS = _shareable("bac_bands", "The grade thresholds: the largest mild and moderate areas", "text", "mm²")
_VESSEL_COLUMNS = (
    _shareable("bac_vessels", "Number of calcified vessels in the view; connected branches count once", "integer"),
    _shareable("bac_longest_mm", "Length of the longest continuous calcified segment in the view", "float", "mm"),
    _shareable("bac_density_mm2", "BAC area in the view, weighted by its local contrast", "float", "mm²"),
)

IMAGE_COLUMNS = (
    _shareable("bac_area_mm2", "Area of breast arterial calcification (BAC)", "float", "mm²"),
    _GRADE,
    _shareable("bac_breast_percent", "BAC area as a percentage of the breast's area", "float", "%"),
    _LENGTH,
    _shareable("bac_pm", "PM score: the sum of the probabilities inside the mask", "float"),
    _shareable("bac_am", "AM score: the area of the mask", "integer", "pixels"),
    _shareable("bac_sim", "SIM score: the sum of the intensities (0 to 255) inside the mask", "float"),
    _shareable("bac_tamx", "TAMx score: the area of the mask with an intensity of 100 or more", "integer", "pixels"),
    _shareable("bac_tsimx", "TSIMx score: the sum of the intensities of 100 or more inside the mask", "float"),
    *_VESSEL_COLUMNS,
    _THRESHOLDS,
)

STUDY_COLUMNS = (
    _shareable("bac_area_mm2", "Largest area of breast arterial calcification on any standard view", "float", "mm²"),
    _GRADE,
    _LENGTH,
    _shareable("bac_view", "The breast and view that bac_area_mm2 is from", "category"),
    Column("bac_image", "The image that bac_area_mm2 is from"),
    Column("previous_study", "The earlier study that bac_change_mm2 is measured against"),
    Column("previous_study_date", "The date of that earlier study", "date"),
    _shareable("bac_change_mm2", "Change in one breast's BAC area on the same view since then", "float", "mm²"),
    Column("bac_model", "The id of the BAC model"),
    Column("bac_caveat", "The caveat in the BAC model's card"),
    _shareable("bac_left_mm2", "Largest BAC area on a standard view of the left breast", "float", "mm²"),
    _shareable("bac_right_mm2", "Largest BAC area on a standard view of the right breast", "float", "mm²"),
    _shareable("bac_change_view", "The breast and view that bac_change_mm2 is from", "category"),
    *_VESSEL_COLUMNS,
    _shareable("bac_least_change_mm2", "Minimal detectable change of the BAC area", "float", "mm²"),
    _shareable("bac_change_within_noise", "Whether the change is below the minimal detectable change", "boolean"),
    _shareable("bac_mlo_mm2", "Largest BAC area on an MLO view, as in Dapamede et al. 2026", "float", "mm²"),
    _THRESHOLDS,
)

_REPORT_AREA = ReportColumn("bac_area_mm2", "BAC mm²", digits=1)
_REPORT_GRADE = ReportColumn("bac_grade", "BAC grade", categories=_GRADES)

IMAGE_REPORT_COLUMNS = (
    _REPORT_AREA,
    ReportColumn("bac_length_mm", "BAC length mm"),
    ReportColumn("bac_vessels", "Calcified vessels"),
    ReportColumn("bac_longest_mm", "Longest segment mm"),
    ReportColumn("bac_density_mm2", "Density-weighted mm²", digits=1),
    ReportColumn("bac_breast_percent", "% of breast", digits=2),
    _REPORT_GRADE,
)
STUDY_REPORT_COLUMNS = (
    _REPORT_AREA,
    _REPORT_GRADE,
    ReportColumn("bac_change_mm2", "Change mm²", digits=1, signed=True),
)
