"""Detection and removal of film labels, burned-in annotations and implanted devices."""
