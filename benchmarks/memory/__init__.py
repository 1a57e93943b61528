"""Benchmarks of `Memory`: LoCoMo, everyday talk, and speed."""
