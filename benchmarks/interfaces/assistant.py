"""The assistant's calls through Python, commands, HTTP and MCP, on texts of three lengths."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import httpx2

from benchmarks.process import one_processor, peak_mib, require_linux, reset_peak, run_command
from benchmarks.samples import labelled_phrases
from benchmarks.server.latency import mcp_session
from benchmarks.server.running import running_server
from everlearn.bench.domains import timed
from everlearn.llm import Assistant

_WORDS = {"tiny": 1, "usual": 10, "large": 100}
_ROUNDS, _TOKENS, _RECALLED = 3, 4, 5
_NAMES = [first + last for first, last in product(("Or", "Tam", "Vel"), ("la", "sin", "do"))]

Calls = dict[str, Callable[[str, str], object]]
"""Each feature's call, given a text and a person's name that is new to the memory."""
Opened = Iterator[tuple[Calls, Callable[[], float]]]
"""An interface's calls, and a function that gives its peak MiB."""


def measure(interface: str, model: str) -> list[dict[str, Any]]:
    """A row for each feature, from the quickest of a few calls on texts that differ."""
    require_linux()
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder, one_processor():
        if interface == "command":
            return _commands(folder, model)
        with _INTERFACES[interface](folder, model) as (calls, peak):
            for feature, call in calls.items():
                row: dict[str, Any] = {"feature": feature, "interface": interface}
                names = enumerate(_NAMES)
                for size, words in _WORDS.items():
                    turns = (next(names) for _ in range(_ROUNDS))
                    seconds = [timed(partial(call, _text(n, words), name)) for n, name in turns]
                    row[f"{size} ms"] = 1000 * min(seconds)
                rows.append(row | {"peak MiB": round(peak())})
    return rows


def _text(seed: int, words: int) -> str:
    return " ".join(" ".join(labelled_phrases(seed, words, 1)[0]).split()[:words])


def _fact(text: str, name: str) -> tuple[str, str, str]:
    return f"After {text}, {name} lives in", "Lisbon", name


@contextmanager
def _python(folder: str, model: str) -> Opened:
    before = reset_peak()
    with Assistant(folder, model) as assistant:
        calls: Calls = {
            "remember": lambda text, _: assistant.remember(text),
            "recall": lambda text, _: assistant.recall(text, _RECALLED),
            "teach": lambda *given: assistant.teach(*_fact(*given)),
            "chat": lambda text, name: assistant.chat(text, name, max_tokens=_TOKENS),
        }
        yield calls, lambda: peak_mib() - before


@contextmanager
def _http(folder: str, model: str) -> Opened:
    with (
        running_server(folder, "--model", model, "--user", "default") as (server, url),
        httpx2.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):

        def post(path: str, **body: object) -> object:
            return http.post(path, json=body).raise_for_status()

        calls: Calls = {
            "remember": lambda text, _: post("memories", text=text),
            "recall": lambda text, _: http.get(
                "memories", params={"query": text, "limit": _RECALLED}
            ).raise_for_status(),
            "teach": lambda *given: post(
                "facts", **dict(zip(("text", "answer", "subject"), _fact(*given), strict=True))
            ),
            "chat": lambda text, name: post(
                "chat/completions",
                messages=[{"role": "user", "content": text}],
                user=name,
                max_tokens=_TOKENS,
            ),
        }
        yield calls, partial(peak_mib, server.pid)


@contextmanager
def _mcp(folder: str, _: str) -> Opened:
    with mcp_session(folder) as (tool, pid):
        calls: Calls = {
            "remember": lambda text, _: tool("remember", text=text),
            "recall": lambda text, _: tool("recall", query=text, k=_RECALLED),
        }
        yield calls, partial(peak_mib, pid)


def _commands(folder: str, model: str) -> list[dict[str, Any]]:
    """Each is nearly all start-up, so it runs once, on the usual text."""
    text = _text(0, _WORDS["usual"])
    prompt, answer, subject = _fact(text, _NAMES[0])
    commands: dict[str, list[object]] = {
        "teach": [prompt, answer, "--subject", subject, "--model", model],
        "chat": ["--max-tokens", _TOKENS],
        "recall": [text, "-k", _RECALLED],
    }
    return [
        {"feature": name, "interface": "command", "usual ms": 1000 * taken, "peak MiB": round(peak)}
        for name, arguments in commands.items()
        for taken, peak in [run_command("llm", name, folder, *arguments, given=text.encode())]
    ]


_INTERFACES = {"Python": _python, "HTTP": _http, "MCP": _mcp}
