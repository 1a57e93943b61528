"""System 1: every turn as an episode, recalled by association."""
