"""From the bytes of a log to records: their words, numbers, levels and times."""
