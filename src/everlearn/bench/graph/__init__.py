"""Suites for the graphs: gates, tasks in turn, sequence recall, memory probes and speed."""
