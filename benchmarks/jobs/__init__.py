"""Suites for work done with the stream model: filtering and shards."""
