"""Adapters to other libraries. Each needs the library that it adapts to."""
