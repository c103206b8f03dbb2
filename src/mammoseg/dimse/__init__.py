"""DICOM networking (DIMSE) on pynetdicom, as the node and `retrieve` share it: addresses, TLS, and bounded storage."""
