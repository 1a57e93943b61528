"""A classifier that takes new labels at any time, and does not depend on the order of its data."""

from everlearn.classify.model import Classifier

__all__ = ["Classifier"]
