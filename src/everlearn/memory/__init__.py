"""Episodes, and the database and English that they rest on. Nothing here imports PyTorch."""
