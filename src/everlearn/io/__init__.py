"""Finding, reading and writing records."""
