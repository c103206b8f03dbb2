"""Why a study has no change since an earlier visit."""

from enum import StrEnum


class ChangeReason(StrEnum):
    """The values are fixed sentences without ids or dates, so a de-identified table may show them."""

    NO_PATIENT_ID = "the patient id is missing or a placeholder"
    NO_DATE = "the study date is missing or a placeholder"
    PARTIAL_VIEW = "a breast has only partial views"
    INCOMPLETE = "the study is incomplete"
    UNKNOWN_VIEW = "no measured image has a known laterality and view"
    NO_EARLIER_STUDY = "there is no earlier study of this patient"
    EARLIER_NOT_MEASURED = "no earlier study is complete and measured"
    DIFFERENT_VIEW = "no earlier study has the same view of the same breast"
    DIFFERENT_IMAGE_KIND = "the earlier image is of another kind (digital or synthesized or film)"
    DIFFERENT_MASK_SOURCE = "only one of the two masks is a reader's"
    DIFFERENT_MODEL = "the earlier image was measured with another model"
