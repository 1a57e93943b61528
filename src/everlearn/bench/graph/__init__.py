"""The graph papers' experiments: gates, tasks in turn and sequence recall."""
