"""Work done with a model: learning at length, filtering, shards and experiments."""
