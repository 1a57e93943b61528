"""How long a caller waits: for a reply's first token, and for MCP's first tool call."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import httpx2
import numpy as np
import orjson

from benchmarks.process import peak_mib
from benchmarks.server.echo import code_word
from benchmarks.server.filling import USER, Talk, read_talk
from benchmarks.server.running import running_echo, running_server
from everlearn.core.errors import EverlearnError
from everlearn.jobs.experiments.results import Row

_EARLIER_TURNS = 10
_ROUTES = ("straight to the upstream", "through, with no user", "through, with memory")


def first_token(
    folder: Path, memory: str, requests: int, upstream: str | None, seed: int
) -> list[Row]:
    """Each conversation takes all three routes in turn, so a busy moment slows them alike."""
    talk, rng = read_talk(folder), random.Random(seed)
    with ExitStack() as stack:
        direct = upstream or stack.enter_context(running_echo())[1]
        server, through = stack.enter_context(running_server(memory, "--upstream", direct))
        http = stack.enter_context(httpx2.Client(timeout=600, trust_env=False))
        model = {"model": http.get(f"{direct}/models").json()["data"][0]["id"]} if upstream else {}

        def ask(route: int, messages: list[dict[str, str]]) -> tuple[float, str, str]:
            body = model | {"messages": messages, "stream": True, "max_tokens": 1}
            if route == 2:
                body["user"] = USER
            return _streamed(http, f"{through if route else direct}/chat/completions", body)

        cold = ask(2, [{"role": "user", "content": "Hello again."}])[0]
        waits, messages = list[list[float]](), list[dict[str, str]]()
        for number in range(requests):
            if len(messages) > 2 * _EARLIER_TURNS:
                messages = []
            said = rng.choice(talk.questions if number % 2 else talk.turns)
            messages.append({"role": "user", "content": said})
            answers = [ask(route, messages) for route in range(len(_ROUTES))]
            waits.append([each[0] for each in answers])
            messages.append({"role": "assistant", "content": answers[-1][1]})
        planted = _planted(talk, rng, min(requests, 100))
        for told, _, _ in planted:
            ask(2, [{"role": "user", "content": told}])
        found = [code in ask(2, [{"role": "user", "content": q}])[2] for _, q, code in planted]
        peak = peak_mib(server.pid)
    ms = 1000 * np.array(waits)
    rows: list[Row] = [
        {
            "route": name,
            "median ms": float(np.median(ms[:, route])),
            "added, median": float(np.median(ms[:, route] - ms[:, 0])),
            "added, 95th percentile": float(np.percentile(ms[:, route] - ms[:, 0], 95)),
        }
        for route, name in enumerate(_ROUTES)
    ]
    extra = {"recalled %": 100 * sum(found) / len(found), "first ms": 1000 * cold}
    rows[-1] = {**rows[-1], **extra, "peak MiB": round(peak)}
    return rows


def _planted(talk: Talk, rng: random.Random, count: int) -> list[tuple[str, str, str]]:
    """Statements about things that the talk names, each with its question and its code word."""
    words = {word for turn in talk.turns for word in turn.split()}
    things = sorted(word for word in words if word.isalpha() and word.islower() and len(word) > 5)
    return [
        (f"I named my {thing} folder {code}.", f"What is my {thing} folder called?", code)
        for thing in rng.sample(things, min(count, len(things)))
        for code in [code_word(0, rng.randrange(10**6))]
    ]


def _streamed(http: httpx2.Client, url: str, body: dict[str, Any]) -> tuple[float, str, str]:
    """The seconds to the first token, the reply, and the memories that were in the prompt."""
    start, wait, text, recalled = time.perf_counter(), 0.0, "", ""
    with http.stream("POST", url, json=body) as answer:
        for sent in httpx2.EventSource(answer.raise_for_status()):
            chunk = {} if sent.data == "[DONE]" else orjson.loads(sent.data)
            for choice in chunk.get("choices", ()):
                text += choice["delta"].get("content") or ""
                if not wait and (text or choice.get("finish_reason")):
                    wait = time.perf_counter() - start
            if "everlearn" in chunk:
                recalled = " ".join(each["text"] for each in chunk["everlearn"]["recalled"])
    return wait, text, recalled


class Tool(Protocol):
    """Calls an MCP tool, and waits for its result."""

    def __call__(self, name: str, **arguments: object) -> None:
        """Raises if the tool fails."""


@contextmanager
def mcp_session(folder: str, *options: str) -> Iterator[tuple[Tool, int]]:
    """The tools, and the server's pid. The SDK's client hides that, so it is not used."""
    command = [sys.executable, "-m", "everlearn", "mcp", folder, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        requests, answers = server.stdin, server.stdout
        assert requests
        assert answers

        def send(**message: object) -> None:
            requests.write(orjson.dumps({"jsonrpc": "2.0"} | message) + b"\n")
            requests.flush()

        def ask(method: str, **parameters: object) -> None:
            send(id=1, method=method, params=parameters)
            answer = orjson.loads(answers.readline() or b"{}")
            if "result" not in answer or answer["result"].get("isError"):
                raise EverlearnError(f"the MCP server answered {method} with {answer}")

        def tool(name: str, **arguments: object) -> None:
            ask("tools/call", name=name, arguments=arguments)

        try:
            client = {"name": "everlearn bench", "version": "1"}
            ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            send(method="notifications/initialized")
            yield tool, server.pid
        finally:
            server.kill()


def mcp_start(memory: str, starts: int) -> list[Row]:
    """From starting the process to the result of a `recall`, beside importing the MCP library."""
    with mcp_session(memory, "--user", "newcomer") as (tool, _):
        tool("remember_many", items=[f"I walked {number} miles today." for number in range(100)])
    rows: list[Row] = []
    for name, user in (("100 memories", "newcomer"), ("the full memory", USER)):
        seconds = []
        for _ in range(starts):
            start = time.perf_counter()
            with mcp_session(memory, "--user", user) as (tool, pid):
                tool("recall", query="How far did I walk?")
                seconds.append(time.perf_counter() - start)
                peak = peak_mib(pid)
        rows.append({"start": name, "median s": float(np.median(seconds)), "peak MiB": round(peak)})
    seconds = []
    for _ in range(starts):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import mcp.server, os; os._exit(0)"], check=True)
        seconds.append(time.perf_counter() - start)
    return [*rows, {"start": "importing the MCP library", "median s": float(np.median(seconds))}]
