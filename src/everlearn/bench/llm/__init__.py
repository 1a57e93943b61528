"""CALMark, and the edits that it learns."""
