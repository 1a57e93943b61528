"""Work done with a model: learning at length, filtering, watching logs, and shards."""
