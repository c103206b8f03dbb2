"""From image records to studies and patients: identity, completeness, and change between visits."""
