"""A classifier that takes new labels at any time, and does not depend on the order of its data."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everlearn.classify.estimator import Classifier

__all__ = ["Classifier"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands do not wait for scikit-learn."""
    if name != "Classifier":
        raise AttributeError(f"module 'everlearn.classify' has no attribute {name!r}")
    from everlearn.classify.estimator import Classifier

    return Classifier
