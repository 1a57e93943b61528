"""Each feature timed through each interface that it has, on three sizes of input."""
