"""The assistant beside other editors and retrievers, and under load."""
