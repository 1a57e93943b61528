"""Generated text for the benchmarks and the tests, which therefore need no download."""

import json
import string
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from random import Random
from uuid import UUID

import numpy as np

_PAGES = "/", "/api/orders", "/api/users", "/api/search", "/static/app.js", "/login", "/health"
_GOODS = "kettle", "lamp", "notebook", "umbrella", "compass", "blanket", "teapot", "ladder"

_VOCABULARY = 4000
_SUCCESSORS = 8


def access_log(seed: int, lines: int) -> bytes:
    """A web server's log."""
    rng, moment, log = Random(seed), datetime(2031, 3, 1), []
    for _ in range(lines):
        moment += timedelta(seconds=rng.randrange(30))
        address = f"10.0.{rng.randrange(4)}.{rng.randrange(1, 40)}"
        status = rng.choices([200, 304, 404], [90, 8, 2])[0]
        request = f'"GET {rng.choice(_PAGES)} HTTP/1.1" {status} {rng.randrange(200, 5000)}'
        log.append(f"{address} - - [{moment:%d/%b/%Y:%H:%M:%S} +0000] {request}\n")
    return "".join(log).encode()


def service_log(seed: int, lines: int) -> bytes:
    """A service's log over some weeks, full of times, ids, addresses and names that never recur."""
    rng, moment, log = Random(seed), datetime(2031, 3, 28), []

    def word(alphabet: str = string.ascii_lowercase) -> str:
        return "".join(rng.choices(alphabet, k=rng.randint(5, 12)))

    for _ in range(lines):
        moment += timedelta(seconds=rng.randrange(120))
        job, token = UUID(int=rng.getrandbits(128)), word(string.ascii_letters + string.digits)
        status, took = rng.choice([200, 200, 201, 404]), rng.randrange(900)
        messages = (
            f"INFO request id={token} user={word()} status={status} took {took} ms",
            f"INFO job {job} finished on worker-{word()}",
            f"DEBUG peer {job.bytes[:6].hex(':')} seen at fe80::{job.bytes[:4].hex(':', 2)}",
            f"INFO sent /files/{word()}/{token}.png to 10.0.{took % 4}.{took % 251}",
            f"WARN slow query on shard {took % 4}",
        )
        log.append(f"{moment:%a %b %d %H:%M:%S} {rng.choices(messages, [50, 20, 15, 14, 1])[0]}\n")
    return "".join(log).encode()


def order_records(seed: int, lines: int) -> bytes:
    """A shop's orders, as JSON Lines."""
    rng = Random(seed)
    orders = (
        {
            "order": rng.randrange(10**5),
            "items": rng.sample(_GOODS, rng.randint(1, 3)),
            "total": rng.randrange(10_000) / 100,
            "paid": rng.random() < 0.9,
        }
        for _ in range(lines)
    )
    return "".join(json.dumps(order) + "\n" for order in orders).encode()


def invented_language(seed: int, size: int) -> bytes:
    """Sentences with their own letter frequencies, vocabulary and word order."""
    rng = np.random.default_rng(seed)
    words = _invent_words(rng, _VOCABULARY)
    successors = _common(rng, (_VOCABULARY, _SUCCESSORS)).tolist()
    word, text = 0, []
    for choice in rng.integers(_SUCCESSORS + 1, size=size // 2).tolist():
        word = successors[word % _VOCABULARY][choice % _SUCCESSORS]
        text.append(words[word] + (".\n" if choice == _SUCCESSORS else " "))
    return "".join(text).encode()[:size]


def labelled_phrases(
    seed: int, count: int, labels: int, topical: float = 0.4
) -> tuple[list[str], list[str]]:
    """Phrases and their labels. About a `topical` share of a phrase's words depend on its label."""
    rng = np.random.default_rng(seed)
    words = np.array(_invent_words(rng, _VOCABULARY))
    topics, chosen = rng.choice(words, (labels, 20)), rng.integers(labels, size=count)
    own = topics[chosen[:, None], rng.integers(20, size=(count, 10))]
    rows = np.where(rng.random(own.shape) < topical, own, words[_common(rng, own.shape)])
    return [" ".join(row) for row in rows], [f"topic {number}" for number in chosen]


def drifting_text(seed: int) -> Iterator[bytes]:
    """Endless blocks of about 1 MB, full of random ids. Words and layout keep changing."""
    rng = np.random.default_rng(seed)
    words = _invent_words(rng, _VOCABULARY)
    for block in count():
        if block % 8 == 0:
            gap, mark = " |,;\t"[rng.integers(5)], "=:#/@"[rng.integers(5)]
            id_bytes = int(rng.integers(4, 17))
        places = rng.integers(_VOCABULARY, size=_VOCABULARY // 20)
        for place, word in zip(places, _invent_words(rng, len(places)), strict=True):
            words[place] = word
        rows, ids = (
            _common(rng, (16_000, 6)).tolist(),
            rng.bytes(16_000 * id_bytes).hex(" ", id_bytes),
        )
        lines = (
            f"{gap.join([words[word] for word in row])}{gap}id{mark}{code}\n"
            for row, code in zip(rows, ids.split(), strict=True)
        )
        yield "".join(lines).encode()


def _invent_words(rng: np.random.Generator, number: int) -> list[str]:
    frequencies = rng.dirichlet(np.ones(26))
    letters = rng.choice(list(string.ascii_lowercase), (number, 9), p=frequencies).tolist()
    lengths = rng.integers(2, 10, number).tolist()
    return ["".join(row[:length]) for row, length in zip(letters, lengths, strict=True)]


def _common(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Word numbers that follow Zipf's law."""
    return (_VOCABULARY ** rng.random(shape)).astype(int) - 1
