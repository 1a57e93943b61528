"""Suites for the assistant."""
