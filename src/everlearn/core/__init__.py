"""What every learner shares: the contracts, the model file and errors."""
