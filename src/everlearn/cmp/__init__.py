"""CMP as published: Atmuri, Kumar and Bhogarajula, *The Art of Not Forgetting*."""

from everlearn.core.errors import needing_extra

with needing_extra("torch", "CMP"):
    from everlearn.cmp.model import CMP
    from everlearn.cmp.settings import TERMS

__all__ = ["CMP", "TERMS"]
