"""What training optimises and validates, for each kind of model output."""
