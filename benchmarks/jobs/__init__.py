"""Suites for work done with the stream model: filtering, watching logs, and shards."""
