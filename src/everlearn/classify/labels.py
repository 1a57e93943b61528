"""The caller's labels, and the numbers by which readouts know them."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.inputs import InputError, Label, as_label

MOST_LABELS = 1_000_000


@dataclass(frozen=True)
class Group:
    """Sums that no answer names: those of a label since split, or else those of all examples."""

    name: Label | None
    serial: int = 0
    """Tells apart the groups of a name that was split twice."""


EVERY = Group(None)
"""With several labels a text, each label is weighed against this."""

Key = Label | Group


def plain_form(label: Label) -> Label:
    """What labels are compared by, so that it does not matter how an accent is written."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


class Labels:
    """Learned labels are numbered as they arrive. Declared ones only have a column until then.

    `parents` names the group that a label, or another group, was split from.
    """

    def __init__(
        self,
        learned: Iterable[Key] = (),
        declared: Iterable[Label] = (),
        parents: Mapping[Key, Group] | None = None,
    ) -> None:
        self.numbers = {key: number for number, key in enumerate(dict.fromkeys(learned))}
        self.declared, self.parents = frozenset(declared), dict(parents or {})
        answers = [key for key in self.numbers if not isinstance(key, Group)]
        every = [*answers, *self.declared.difference(answers)]
        if len(every) > MOST_LABELS:
            raise InputError(f"a classifier takes at most {MOST_LABELS:,} labels")
        kinds = {isinstance(label, str): label for label in every}
        if len(kinds) > 1:
            raise InputError(
                f"labels must all be strings or all be numbers, not both {kinds[True]!r:.40} "
                f"and {kinds[False]!r}"
            )
        self.classes = sorted(every)

    def __contains__(self, label: Key) -> bool:
        return label in self.numbers or label in self.declared

    def spellings(self, labels: Iterable[Label]) -> dict[Label, Label]:
        """How each label is written here. A new one keeps the form in which it first comes."""
        known, new = self._by_form, dict[Label, Label]()
        forms = {label: plain_form(label) for label in dict.fromkeys(labels)}
        return {
            label: label if label in self else known.get(form, new.setdefault(form, label))
            for label, form in forms.items()
        }

    def former(self, label: Label) -> Group | None:
        """The group that holds what this name learned before it was last split."""
        form, groups = plain_form(label), self.parents.values()
        named = [each for each in groups if each.name is not None and plain_form(each.name) == form]
        return max(named, key=lambda group: group.serial, default=None)

    def keys(self, labels: Iterable[Label]) -> dict[Label, Key]:
        """Where each label's examples go. Those of a name that was split away go to its group."""
        return {
            label: spelled
            if spelled in self.numbers or spelled in self.parents
            else self.former(spelled) or spelled
            for label, spelled in self.spellings(labels).items()
        }

    def new_group(self, label: Label) -> Group:
        """A group of this name that is not in use."""
        return next(group for n in count() if (group := Group(label, n)) not in self.numbers)

    def with_learned(self, keys: Iterable[Key]) -> "Labels":
        """With a number for each of these too."""
        new = [key for key in keys if key not in self.numbers]
        return Labels([*self.numbers, *new], self.declared, self.parents) if new else self

    def with_declared(self, labels: Iterable[Label]) -> "Labels":
        """With a column for each of these too."""
        declared = self.declared.union(self.spellings(labels).values())
        return self if declared == self.declared else Labels(self.numbers, declared, self.parents)

    def lineage(self, key: Key) -> list[Key]:
        """The key, the group that it was split from, and so on."""
        line = [key]
        while line[-1] in self.parents:
            line.append(self.parents[line[-1]])
        return line

    def levels(self) -> list[tuple[Group | None, list[Key], NDArray[np.int64]]]:
        """None, then each group from the top down, with the keys that are split directly from it.

        The array says, for each number, which of those keys its examples count for, or -1.
        """
        lines, found = [[*self.lineage(key), None] for key in self.numbers], []
        groups = sorted(
            set(self.parents.values()), key=lambda g: (len(self.lineage(g)), self.numbers[g])
        )
        for group in (None, *groups):
            heads = [line[line.index(group) - 1] if group in line[1:] else None for line in lines]
            keys = [key for key in dict.fromkeys(heads) if key is not None]
            places: dict[Key | None, int] = {key: place for place, key in enumerate(keys)}
            found.append((group, keys, np.array([places.get(head, -1) for head in heads])))
        return found

    def columns_among(self, keys: Iterable[Key]) -> NDArray[np.int64]:
        """Where each of `classes` stands among `keys`, or -1."""
        places = {key: place for place, key in enumerate(keys)}
        return np.array([places.get(label, -1) for label in self.classes], np.int64)

    def renamed(self, names: Mapping[Key, Key | None], undoing: bool) -> list[Key | None]:
        """What each key is called after these changes, None being removal.

        A group goes with the last of its parts, and follows them if they all become one. When its
        parts go by `undoing`, it is a label again.
        """
        called = {key: names.get(key, key) for key in self.numbers}
        for group in sorted(set(self.parents.values()), key=lambda g: -len(self.lineage(g))):
            parts = [key for key, parent in self.parents.items() if parent == group]
            fates = {called[key] for key in parts}
            if len(fates) == 1 and (len(parts) > 1 or fates == {None}) and called[group]:
                called[group] = group.name if undoing and fates == {None} else fates.pop()
        return list(called.values())

    def stored(self) -> dict[str, Any]:
        """As settings. A group is a list of its name and its serial number."""
        labels = [[k.name, k.serial] if isinstance(k, Group) else k for k in self.numbers]
        parents = sorted([self.numbers[k], self.numbers[g]] for k, g in self.parents.items())
        settings = {"labels": labels, "declared": sorted(self.declared)}
        return settings | ({"parents": parents} if parents else {})

    @classmethod
    def restored(cls, settings: Mapping[str, Any]) -> "Labels":
        """From what `stored` gave."""
        keys = [_restored_key(each) for each in settings["labels"]]
        pairs, parents = settings.get("parents", ()), {}
        for child, parent in pairs:
            group = keys[parent]
            if not isinstance(group, Group) or group == EVERY:
                raise ValueError("a label was split from what is no label")
            parents[keys[child]] = group
        for key in parents:
            for _ in parents:
                key = parents.get(key, key)
            if key in parents:
                raise ValueError("a label was split from itself")
        return cls(keys, map(as_label, settings["declared"]), parents)

    @cached_property
    def array(self) -> NDArray[Any]:
        """`classes`, from which answers are taken."""
        return np.array(self.classes)

    @cached_property
    def objects(self) -> NDArray[Any]:
        """Likewise, but holding the labels themselves."""
        return np.array(self.classes, object)

    @cached_property
    def _by_form(self) -> dict[Label, Label]:
        return {plain_form(label): label for label in self.classes}


def _restored_key(stored: object) -> Key:
    if not isinstance(stored, list):
        return as_label(stored)
    name, serial = stored
    return Group(None if name is None else as_label(name), int(serial))
