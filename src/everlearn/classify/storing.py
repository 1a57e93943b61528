"""Putting the parts of a classifier into one snapshot, and taking them out."""

from everlearn.core.model_file import Snapshot


def together(*parts: Snapshot | None) -> Snapshot:
    """The settings and arrays of all parts that are there."""
    whole = Snapshot({}, {})
    for part in filter(None, parts):
        whole.settings.update(part.settings)
        whole.arrays.update(part.arrays)
    return whole


def under(prefix: str, part: Snapshot) -> Snapshot:
    """With `prefix` before every name."""
    settings = {prefix + name: value for name, value in part.settings.items()}
    return Snapshot(settings, {prefix + name: array for name, array in part.arrays.items()})


def beneath(prefix: str, whole: Snapshot) -> Snapshot:
    """The part that `under` gave this prefix."""
    settings, arrays = (
        {name.removeprefix(prefix): each[name] for name in each if name.startswith(prefix)}
        for each in (whole.settings, whole.arrays)
    )
    return Snapshot(settings, arrays)
