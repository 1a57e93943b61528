"""The server under load: speed while training, users kept apart, and being killed."""

import itertools
import random
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean, median

import httpx2

from benchmarks.llm.edits import invented_edits
from benchmarks.llm.timing import our_seconds_a_token, seconds_a_token
from benchmarks.server.running import running_server
from everlearn.bench.llm.edit_sets import Row
from everlearn.llm import Assistant

_PROMPTS = ("The history of the bicycle began when", "To bake bread, first", "Once upon a time")
_CLIENTS, _FACTS_EACH = 8, 3
_CODE = re.compile(r"\b[A-Z][a-z]{5}\b")


def token_speed(model: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch, Assistant(scratch, model) as assistant:
        for each in invented_edits(4):
            assistant.teach(each.prompt, each.target)
        with ThreadPoolExecutor(1) as pool:
            training, busy = pool.submit(assistant.consolidate), list[float]()
            while not training.done():
                busy.append(our_seconds_a_token(assistant, _PROMPTS[len(busy) % len(_PROMPTS)])[0])
        idle, bare = seconds_a_token(assistant, _PROMPTS * 2)
        state = f"idle, with {len(assistant.versions())} adapter"
    timings = {"transformers": bare, state: idle, "while the shadow trains": fmean(busy)}
    return [
        {"state": name, "ms a token": 1000 * each, "ratio": each / bare}
        for name, each in timings.items()
    ]


@dataclass
class _Client:
    """A user whose secrets are made-up words that no other user has."""

    name: str
    secrets: Iterator[str]
    acknowledged: dict[str, bool] = field(default_factory=dict)
    """Each secret that the server took, and whether it was to be a fact."""
    own: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)
    seconds: list[float] = field(default_factory=list)
    failures: int = 0

    def talk(self, url: str, stop: threading.Event) -> None:
        with httpx2.Client(base_url=url, timeout=120, trust_env=False) as http:
            while not stop.is_set():
                self.own.add(secret := next(self.secrets))
                is_fact = sum(self.acknowledged.values()) < _FACTS_EACH
                told = (
                    f"Remember that I visited {secret}." if is_fact else f"What a day at {secret}!"
                )
                if self._say(http, told):
                    self.acknowledged[secret] = is_fact
                self._say(http, f"Which places have I mentioned? ({len(self.own)})")

    def _say(self, http: httpx2.Client, text: str) -> bool:
        body, start = (
            {"messages": [{"role": "user", "content": text}], "max_tokens": 4, "user": self.name},
            time.perf_counter(),
        )
        try:
            answer = http.post("chat/completions", json=body).raise_for_status()
        except httpx2.HTTPError:
            self.failures += 1
            return False
        self.seconds.append(time.perf_counter() - start)
        self.seen.update(_CODE.findall(answer.text))
        return True


def _clients() -> list[_Client]:
    secrets = list(dict.fromkeys(each.target for each in invented_edits(40_000)))
    return [_Client(f"user {at}", itertools.cycle(secrets[at::_CLIENTS])) for at in range(_CLIENTS)]


@contextmanager
def _talking(clients: list[_Client], url: str) -> Iterator[threading.Event]:
    with ThreadPoolExecutor(len(clients)) as pool:
        stop = threading.Event()
        talks = [pool.submit(each.talk, url, stop) for each in clients]
        try:
            yield stop
        finally:
            stop.set()
    for talk in talks:
        talk.result()


def _audit(folder: str, clients: list[_Client]) -> Row:
    lost = crossed = swaps = 0
    with Assistant(folder, lazy=True) as assistant:
        for client in clients:
            said = set(
                _CODE.findall(" ".join(each.text for each in assistant.episodes(client.name)))
            )
            facts = {fact.answer for fact in assistant.facts(client.name)}
            lost += sum(
                s not in said or (is_fact and s not in facts)
                for s, is_fact in client.acknowledged.items()
            )
            crossed += sum(
                len((client.seen | said | facts) & other.own)
                for other in clients
                if other is not client
            )
            swaps += len(assistant.versions(client.name))
    return {
        "acknowledged": sum(len(each.acknowledged) for each in clients),
        "lost": lost,
        "crossed users": crossed,
        "swaps": swaps,
    }


def load(model: str, seconds: float) -> list[Row]:
    """Each user's adapter trains after two facts. One is also rolled back and forth each second."""
    clients, rollbacks = _clients(), 0
    with tempfile.TemporaryDirectory() as scratch:
        options = ("--model", model, "--consolidate-every", "2")
        with (
            running_server(scratch, *options) as (_, url),
            _talking(clients, url),
            Assistant(scratch, lazy=True) as other,
        ):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                time.sleep(1)
                for user, versions in [
                    (user, found) for user in other.users() if (found := other.versions(user))
                ][:1]:
                    other.rollback(0 if versions[-1].active else versions[-1].id, user)
                    rollbacks += 1
        waits = [each for client in clients for each in client.seconds]
        served = {
            "requests": len(waits),
            "failed": sum(each.failures for each in clients),
            "median s": median(waits),
        }
        return [served | _audit(scratch, clients) | {"rollbacks": rollbacks}]


def crashes(model: str, kills: int, seed: int) -> list[Row]:
    clients, rng = _clients(), random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(kills):
            with (
                running_server(scratch, "--model", model) as (process, url),
                _talking(clients, url) as stop,
            ):
                time.sleep(rng.uniform(1, 4))
                process.kill()
                stop.set()
        return [{"kills": kills} | _audit(scratch, clients)]
