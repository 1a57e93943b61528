"""Suites for `watch` and `diff`, which run the commands with their default settings."""
