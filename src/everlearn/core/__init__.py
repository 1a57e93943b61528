"""Parts that every learner shares: vectors, codes, local rules, input and the model file."""
