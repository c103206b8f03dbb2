"""Content items of structured reports and key object selections (PS3.3 C.17.3)."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from pydicom import Dataset
from pydicom.valuerep import DS

from mammoseg.outputs.dicom.common import InstanceReference, make_code_item, make_item
from mammoseg.tasks.findings import Code

_UNIT_CODES = {
    "mm": Code("mm", "UCUM", "millimeter"),
    "mm2": Code("mm2", "UCUM", "square millimeter"),
    "pixels": Code("{pixels}", "UCUM", "pixels"),
    "%": Code("%", "UCUM", "percent"),
    # Not the unit "1", which OHIF prints after the number, so that a count of 2 reads as 21.
    "count": Code("{count}", "UCUM", "count"),
    "score": Code("{score}", "UCUM", "score"),
}


class Relationship(StrEnum):
    """The relationship of a content item to its parent."""

    CONTAINS = "CONTAINS"
    CONCEPT_MODIFIER = "HAS CONCEPT MOD"
    OBSERVATION_CONTEXT = "HAS OBS CONTEXT"


def make_content_item(
    value_type: str, name: Code | None, relationship: Relationship = Relationship.CONTAINS, **attributes: Any
) -> Dataset:
    """Return a content item.

    Args:
        value_type: The Value Type, such as `TEXT`.
        name: The concept name, if the item has one.
        relationship: The relationship to the parent item.
        attributes: The attributes that hold the value, by keyword.
    """
    item = make_item(RelationshipType=relationship.value, ValueType=value_type, **attributes)
    if name:
        item.ConceptNameCodeSequence = [make_code_item(name)]
    return item


def make_text_item(name: Code, text: str, relationship: Relationship = Relationship.CONTAINS) -> Dataset:
    """Return a TEXT item with the concept `name`.

    Args:
        name: The concept name.
        text: The value.
        relationship: The relationship to the parent item.
    """
    return make_content_item("TEXT", name, relationship, TextValue=text)


def make_coded_item(name: Code, value: Code, relationship: Relationship = Relationship.CONTAINS) -> Dataset:
    """Return a CODE item with the concept `name`.

    Args:
        name: The concept name.
        value: The value.
        relationship: The relationship to the parent item.
    """
    return make_content_item("CODE", name, relationship, ConceptCodeSequence=[make_code_item(value)])


def make_numeric_item(name: Code, value: float, unit: str) -> Dataset:
    """Return a NUM item. A `unit` that is not a unit of `Measurement` is taken as a UCUM code.

    Args:
        name: The concept name.
        value: The value.
        unit: The unit of `value`.
    """
    measured_value = make_item(
        NumericValue=DS(float(value), auto_format=True),
        MeasurementUnitsCodeSequence=[make_code_item(_UNIT_CODES.get(unit) or Code(unit, "UCUM", unit))],
    )
    return make_content_item("NUM", name, MeasuredValueSequence=[measured_value])


def make_reference_item(
    value_type: str, name: Code | None, reference: InstanceReference, **reference_attributes: Any
) -> Dataset:
    """Return an IMAGE or COMPOSITE item that refers to another instance.

    Args:
        value_type: `IMAGE` or `COMPOSITE`.
        name: The concept name.
        reference: The referenced instance.
        reference_attributes: Further attributes of the reference, by keyword.
    """
    return make_content_item(value_type, name, ReferencedSOPSequence=[reference.to_item(**reference_attributes)])


def make_container_item(name: Code, children: Sequence[Dataset], template: str | None = None) -> Dataset:
    """Return a CONTAINER item.

    Args:
        name: The concept name.
        children: The content items that the container holds.
        template: The template's identifier in PS3.16, if there is one.
    """
    item = make_content_item("CONTAINER", name)
    set_container_content(item, name, children, template)
    return item


def set_container_content(dataset: Dataset, name: Code, children: Sequence[Dataset], template: str | None) -> None:
    """Make `dataset`, which may be the root of a document, a container of `children`.

    Args:
        dataset: A DICOM object.
        name: The concept name.
        children: The content items that the container holds.
        template: The template's identifier in PS3.16, if there is one.
    """
    dataset.ValueType = "CONTAINER"
    dataset.ConceptNameCodeSequence = [make_code_item(name)]
    # With CONTINUOUS, a viewer joins the values into one sentence, without their names.
    dataset.ContinuityOfContent = "SEPARATE"
    dataset.ContentSequence = list(children)
    if template:
        dataset.ContentTemplateSequence = [make_item(MappingResource="DCMR", TemplateIdentifier=template)]
