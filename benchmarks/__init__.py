"""Timing suites and everything that drives a rival. They run from a clone and are never shipped."""
