"""SDMPreMark, and experiments on the memory's capacity, its theory and the encoders."""
