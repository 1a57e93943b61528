"""What compiled code is built from: compilation, vectors, hashing and local rules."""
