"""The DICOM node: it receives images, analyses each study after an idle timeout, and sends the results on."""
