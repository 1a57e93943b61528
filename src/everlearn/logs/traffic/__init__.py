"""Incidents made of known lines: floods, silences, and numbers that leave their range."""
