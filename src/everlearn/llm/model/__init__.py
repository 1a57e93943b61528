"""A Hugging Face causal model: loading it, finding its parts, and generating text."""
