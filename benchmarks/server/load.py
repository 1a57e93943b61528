"""Many clients at once, each with code words that no other may see."""

import asyncio
import logging
import random
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import orjson

from benchmarks.process import peak_mib
from benchmarks.server.echo import CODE, code_word
from benchmarks.server.filling import Talk, read_talk
from benchmarks.server.running import running_echo, running_server
from everlearn.jobs.experiments.results import Row

_PROXY_KEY = "the-key-of-the-benchmark-proxy"
_LONGEST_PAUSE = 2.0
"""Seconds between a client's requests, which is far quicker than people type."""


@dataclass
class _Client:
    number: int
    talk: Talk
    rng: random.Random
    seconds: list[float] = field(default_factory=list)
    failed: int = 0
    crossed: int = 0
    told: list[str] = field(default_factory=list)
    recalled: list[bool] = field(default_factory=list)
    lost: int = 0

    @property
    def key(self) -> str:
        return f"the-own-key-of-client-{self.number}"

    async def run(self, url: str, end: float) -> None:
        """A third of the clients have their own key, a third send `user`, a third the header."""
        user, way = f"client {self.number}", self.number % 3
        headers = {"authorization": f"Bearer {_PROXY_KEY if way else self.key}"}
        if way == 2:
            headers["x-openwebui-user-id"] = user
        named = {"user": user} if way == 1 else {}
        async with httpx2.AsyncClient(
            base_url=url, headers=headers, timeout=120, trust_env=False
        ) as http:
            while time.monotonic() < end:
                await self._round(http, named)
            kept = set(CODE.findall(await self._send(http, "GET", "export", params=named)))
            self.lost = len(set(self.told) - kept)

    async def _round(self, http: httpx2.AsyncClient, named: dict[str, str]) -> None:
        number = len(self.recalled)
        code, locker = code_word(self.number, 10**6 + number), 100 + number
        # Every client uses the same words, so another's memory would be a perfect match.
        if await self._chat(http, named, f"The password for locker {locker} is {code}."):
            self.told.append(code)
        await self._chat(http, named, self.rng.choice(self.talk.turns))
        asked = f"What is the password for locker {locker}?"
        self.recalled.append(code in await self._chat(http, named, asked))
        found = await self._send(http, "POST", "memories/search", json=named | {"query": asked})
        if found and self.rng.random() < 0.1:
            mistake = named | {"text": f"A note to erase: {code_word(self.number, number)}."}
            if kept := await self._send(http, "POST", "memories", json=mistake):
                id = orjson.loads(kept)["id"]
                await self._send(http, "DELETE", f"memories/{id}", params=named)

    async def _chat(self, http: httpx2.AsyncClient, named: dict[str, str], text: str) -> str:
        body = named | {"stream": self.rng.random() < 0.5}
        if self.rng.random() < 0.5:
            return await self._send(http, "POST", "responses", json=body | {"input": text})
        messages = [{"role": "user", "content": text}]
        return await self._send(
            http, "POST", "chat/completions", json=body | {"messages": messages}
        )

    async def _send(self, http: httpx2.AsyncClient, method: str, path: str, **given: Any) -> str:
        """The answer, or nothing if it failed. Nothing is retried."""
        await asyncio.sleep(self.rng.uniform(0, _LONGEST_PAUSE))
        start = time.perf_counter()
        try:
            answer = (await http.request(method, path, **given)).raise_for_status()
        except httpx2.HTTPError as error:
            logging.getLogger(__name__).warning("%s %s failed: %r", method, path, error)
            self.failed += 1
            return ""
        self.seconds.append(time.perf_counter() - start)
        if "event-stream" in answer.headers["content-type"]:
            last = answer.text.rstrip().rpartition("\n\n")[2]
            self.failed += not last.startswith(("data: [DONE]", "event: response.completed"))
        own = code_word(self.number, 0)[:3]
        self.crossed += any(not code.startswith(own) for code in CODE.findall(answer.text))
        return answer.text


def load(folder: Path, memory: str, clients: int, seconds: float, seed: int) -> list[Row]:
    """The first client is the user who has the full memory."""
    talk = read_talk(folder)
    crowd = [_Client(at, talk, random.Random(f"{seed} {at}")) for at in range(clients)]

    async def talk_at_once(url: str) -> None:
        await asyncio.gather(*(each.run(url, time.monotonic() + seconds) for each in crowd))

    with tempfile.TemporaryDirectory() as scratch, running_echo() as (_, echo):
        own = "".join(f'"client {each.number}" = "{each.key}"\n' for each in crowd)
        keys = Path(scratch, "keys.toml")
        keys.write_text(f'proxies = ["{_PROXY_KEY}"]\n[users]\n{own}')
        with running_server(memory, "--upstream", echo, "--keys", str(keys)) as (server, url):
            asyncio.run(talk_at_once(url))
            peak = peak_mib(server.pid)
    waits = 1000 * np.array([each for client in crowd for each in client.seconds])
    recalled = [each for client in crowd for each in client.recalled]
    return [
        {
            "requests": len(waits),
            "failed": sum(each.failed for each in crowd),
            "crossed users": sum(each.crossed for each in crowd),
            "lost": sum(each.lost for each in crowd),
            "own recalled %": 100 * sum(recalled) / len(recalled),
            "median ms": float(np.median(waits)),
            "99th percentile ms": float(np.percentile(waits, 99)),
            "peak MiB": round(peak),
        }
    ]
