"""Running seeded experiments resumably, and the format of their results."""
