"""Benchmarks of Hamming search, sparse distributed memory and the encoders."""
