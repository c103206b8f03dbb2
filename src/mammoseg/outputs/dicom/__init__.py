"""DICOM results: a Segmentation and an overlay for each image, a report for each study, and rejection notes.

The objects are built with pydicom alone. highdicom requires pyjpegls, which has no wheel for Python 3.14, and its
import delays every cold start. The tests read the objects back with highdicom, dcmqi and dciodvfy.
"""
