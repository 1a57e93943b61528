"""Timing suites, and everything that drives a rival. Run `python -m benchmarks` in a clone."""

PEERS = "--group peers"
"""What pip takes, in a clone, to install the rivals that share everlearn's environment."""
