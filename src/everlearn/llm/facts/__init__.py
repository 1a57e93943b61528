"""Facts written into a running model, and taken back exactly."""
