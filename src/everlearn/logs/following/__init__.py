"""Following logs as they grow: through rotation, truncation, new files and restarts."""
