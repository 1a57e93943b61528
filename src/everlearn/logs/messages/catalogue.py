"""All the messages that a model knows, and the search for the one that a record is of."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from everlearn.logs.events import id_of
from everlearn.logs.messages import free_text
from everlearn.logs.messages.message import LONGEST_EXAMPLE, Message
from everlearn.logs.messages.shapes import Shape, substituted_places, varying_places
from everlearn.logs.reading.trie import ANY, ANY_TEXT, TEXT, Path, Trie
from everlearn.logs.reading.words import FAILURE, FIXED, LEVEL, MOST_WORDS, NAME, VALUE

_POSTINGS, _CANDIDATES, _ALIGNED = 48, 16, 4
"""Of the messages with a word, so many are kept; so many are compared, and so many aligned."""
_SIBLINGS_OF_A_NAME, _SIBLINGS_OF_SEVERAL = 4, 12
"""A place that has had so many words holds a name. Chosen on the Loghub samples not held back."""
_MOST_VALUES, _LINES_OF_A_SETTLED_VALUE = 6, 50
"""A key with few values, each seen so often, has a fixed set of them, and another one is news."""
_PATHS_BEFORE_WILD, _MOST_PATHS = 32, 128
_MINUTES_OF_FREE_TEXT = 10
_BYTES_OF_A_MESSAGE, _BYTES_OF_A_NODE = 1200, 240  # In memory, as tracemalloc counts them.


class Nearest(NamedTuple):
    """What the search makes of a record that no path fits."""

    message: int | None
    """The message that it is a variant of."""
    places: list[int]
    """Where it has names. With no message, these are known from several that are alike."""
    unusual: list[int]
    """The places of the words that the most similar normal message lacks."""
    similar: Message | None = None
    """That message."""


class Catalogue:
    """Messages are numbered by their place in `messages`, which holds until `tidy` is called."""

    def __init__(self, messages: Iterable[Message] = (), reviewed: int = 0) -> None:
        self.reviewed = reviewed
        """How many messages there were when free text was last looked for."""
        self._fill(messages)

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return _BYTES_OF_A_MESSAGE * len(self.messages) + _BYTES_OF_A_NODE * self.trie.nodes

    def nearest(self, shape: Shape, trusted: bool) -> Nearest:
        """Compare a shape with the messages that share most words with it."""
        alike = self._alike(shape)
        for number, message in sorted(alike[:_ALIGNED], key=lambda pair: pair[1].score > 0):
            places = varying_places(message.shape, shape)
            if places is not None and (trusted or not _has_new_value(message, shape, places)):
                return Nearest(number, places, [])
        return Nearest(
            None,
            _places_of_names(shape, [each for _, each in alike], trusted),
            *_unusual(shape, alike),
        )

    def unusual(self, shape: Shape) -> list[int]:
        """The places of the words that the most similar normal message lacks."""
        return _unusual(shape, self._alike(shape))[0]

    def add(self, shape: Shape, text: bytes, troubled: bool, now: float) -> int:
        """Enter a message as normal, and return its number."""
        shape = shape.with_wildcards(shape.names())
        id = id_of(shape.codes)
        if (known := self.by_id.get(id)) is not None:
            return known
        message = Message(
            id,
            shape,
            _outline(shape),
            text[:LONGEST_EXAMPLE],
            troubled,
            born=now,
            paths=[shape.codes],
        )
        _note_values(message, shape)
        return self._enter(message)

    def add_variant(self, number: int, shape: Shape, places: list[int]) -> None:
        """Make a shape, with any names in `places`, lead to a message."""
        message = self.messages[number]
        _note_values(message, shape)
        values = [at for at, of in enumerate(shape.flags) if of & (VALUE | FIXED) == VALUE]
        if len(message.paths) < _PATHS_BEFORE_WILD:
            values = [at for at in values if _is_open(message, shape, at)]
        path = shape.with_wildcards(
            [*values, *(at for at in places if not shape.flags[at] & VALUE)]
        )
        if len(message.paths) < _MOST_PATHS:
            message.paths.append(path.codes)
            self.trie.add(path.codes, number)
        if path.codes.count(ANY) >= message.shape.codes.count(ANY):
            message.shape = path

    def rename(self, number: int, id: str) -> None:
        """Give a message the id that an earlier release printed for it."""
        del self.by_id[self.messages[number].id]
        self.messages[number].id, self.by_id[id] = id, number

    def find_free_text(self, trusted: bool, now: float) -> None:
        """If many messages were seen once and share a frame, let any text fill that frame."""
        if len(self.messages) < self.reviewed + max(free_text.LEAST_LINES, self.reviewed) // 4:
            return
        self.reviewed = len(self.messages)
        single = [each for each in self.messages if each.count <= 1 and not is_free_text(each)]
        for head, tail, group in free_text.frames(single, lambda each: each.shape.codes):
            shapes = [each.shape for each in group]
            codes, _, flags, _ = shapes[0]
            before, after = codes[:head], codes[len(codes) - tail :]
            framed = any(not of & LEVEL for of in flags[:head]) or tail
            lasting = len({each.born // 60 for each in group}) >= _MINUTES_OF_FREE_TEXT
            repeated = sum(
                _fits(each.shape.codes, before, after) for each in self.messages if each.count > 1
            )
            # A burst of unlike lines is an incident, and a program with many messages repeats some.
            if 10 * repeated > len(group) or not (trusted or (framed and lasting)):
                continue
            failures = sum(any(of & FAILURE for of in each.flags[head:]) for each in shapes)
            path = (*before, ANY_TEXT if failures > 1 else TEXT, *after)[:MOST_WORDS]
            blank = (0,) * len(path)
            shape = Shape(path, blank, (FIXED,) * len(path), (*blank, 0))
            message = self.messages[self.add(shape, group[0].example, group[0].troubled, now)]
            if not (trusted or message.count):
                message.score = min(each.score for each in group)

    def tidy(self, max_size: int, dropped: Iterable[Message] = ()) -> None:
        """Drop some messages, and if there are too many, the half that is least worth keeping."""
        gone = set(dropped)
        if self.size > max_size:
            # Flagged lines go first, so that a flood of them costs nothing that was learned.
            ranked = sorted(self.messages, key=lambda each: (not each.score, each.count > 1))
            gone.update(ranked[: len(ranked) // 2])
        if gone:
            self._fill([each for each in self.messages if each not in gone])
            self.reviewed = min(self.reviewed, len(self.messages))

    def _alike(self, shape: Shape) -> list[tuple[int, Message]]:
        postings = [
            self._by_word.get(code, ()) for code in (*dict.fromkeys(shape.codes), _outline(shape))
        ]
        shared = Counter(chain.from_iterable(postings)).most_common(2 * _CANDIDATES)
        # Of those that share as many words, the one with fewest others is the nearest.
        shared.sort(key=lambda pair: len(self.messages[pair[0]].paths[0]) - 3 * pair[1])
        return [(number, self.messages[number]) for number, _ in shared[:_CANDIDATES]]

    def _fill(self, messages: Iterable[Message]) -> None:
        self.messages: list[Message] = []
        self.by_id: dict[str, int] = {}
        self.trie = Trie()
        self._by_word: dict[int, list[int]] = defaultdict(list)
        for message in messages:
            self._enter(message)

    def _enter(self, message: Message) -> int:
        number = self.by_id[message.id] = len(self.messages)
        self.messages.append(message)
        for path in message.paths:
            self.trie.add(path, number)
        for code in {*message.paths[0], message.outline} - {ANY}:
            postings = self._by_word[code]
            postings.append(number)
            if len(postings) > _POSTINGS:
                del postings[_POSTINGS // 2]  # The oldest tend to be the commonest, so they stay.
        return number


def is_free_text(message: Message) -> bool:
    """Whether a message is a frame that any text may fill."""
    return TEXT in message.shape.codes or ANY_TEXT in message.shape.codes


def _outline(shape: Shape) -> int:
    """A word that shapes share if they differ only in what looks like names."""
    plain = (
        code for code, of in zip(shape.codes, shape.flags, strict=True) if not of & (NAME | VALUE)
    )
    return hash(tuple(plain))


def _unusual(shape: Shape, alike: list[tuple[int, Message]]) -> tuple[list[int], Message | None]:
    similar = next((each for _, each in alike if not each.score), None)
    usual, names = set(similar.shape.codes if similar else ()), shape.names()
    return [
        at for at, code in enumerate(shape.codes) if code not in usual and at not in names
    ], similar


def _fits(path: Path, before: Path, after: Path) -> bool:
    return path[: len(before)] == before and path[len(path) - len(after) :] == after


def _places_of_names(shape: Shape, alike: list[Message], trusted: bool) -> list[int]:
    siblings = [(substituted_places(each.shape, shape), each) for each in alike]
    for places in sorted({places for places, _ in siblings if places}, key=sorted):
        group = [each for own, each in siblings if own and own <= places]
        needed = _SIBLINGS_OF_A_NAME if len(places) == 1 else _SIBLINGS_OF_SEVERAL
        shared = sum(not of & LEVEL for of in shape.flags) - len(places)
        # Names keep coming, so some are rare. A few words that are all common are a fixed set.
        is_open = trusted or min(each.count for each in group) < _LINES_OF_A_SETTLED_VALUE
        if len(group) >= needed and len(places) <= 2 * shared and is_open:
            return sorted(places)
    return []


def _is_open(message: Message, shape: Shape, at: int) -> bool:
    seen = message.values.get(shape.fields[at], ())
    return bool(shape.flags[at] & NAME) or len(seen) >= _MOST_VALUES


def _note_values(message: Message, shape: Shape) -> None:
    for at, flags in enumerate(shape.flags):
        if flags & VALUE and not _is_open(message, shape, at):
            seen = message.values.setdefault(shape.fields[at], [])
            if shape.codes[at] not in seen:
                seen.append(shape.codes[at])


def _has_new_value(message: Message, shape: Shape, places: list[int]) -> bool:
    return any(
        shape.flags[at] & VALUE
        and not _is_open(message, shape, at)
        and (seen := message.values.get(shape.fields[at]))
        and shape.codes[at] not in seen
        and message.count >= _LINES_OF_A_SETTLED_VALUE * len(seen)
        for at in places
    )
