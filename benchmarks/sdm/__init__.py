"""Hamming search beside faiss, and the memory beside torchhd."""
