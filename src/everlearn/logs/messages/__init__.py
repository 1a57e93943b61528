"""Which message a record is of, whether that message is new, and how much it matters."""
