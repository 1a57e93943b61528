import asyncio
import json
import socket
import threading
from contextlib import ExitStack

import httpx2
import openai
import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

from everlearn import Memory
from everlearn.serve.access import Access, read_keys
from everlearn.serve.app import create_app
from everlearn.serve.upstream import Upstream


@pytest.fixture
def serve():
    """Runs an app on a free loopback port, and gives an OpenAI client and a plain one."""
    with ExitStack() as stack:

        def start(app):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5)
            server = uvicorn.Server(config)
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/"
            http = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))
            client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
            return client, http

        yield start


class MockUpstream:
    """Answers each request with the next of `scripts`, or else with "Noted.".

    A script is a response, or a list of steps: a text, a delta, bytes to send as they are, an
    event to wait for, or None to hang up.
    """

    def __init__(self):
        self.app, self.scripts, self.received, self.keys = FastAPI(), [], [], []
        self.finish_reason, self.ended = "stop", threading.Event()
        self.app.post("/v1/chat/completions")(self._chat)
        self.app.get("/v1/models")(lambda: {"data": [{"id": "big/one"}, {"id": "small"}]})
        self.app.post("/v1/embeddings")(lambda: {"data": [{"embedding": [1.0]}]})

    @property
    def prompt(self):
        return json.dumps(self.received[-1]["messages"])

    async def _chat(self, request: Request):
        self.received.append(body := await request.json())
        self.keys.append(request.headers.get("authorization"))
        script = self.scripts.pop(0) if self.scripts else ["Noted."]
        if isinstance(script, JSONResponse):
            return script
        steps = [{"content": each} if isinstance(each, str) else each for each in script]
        if body.get("stream"):
            return StreamingResponse(self._events(steps), media_type="text/event-stream")
        message = {"role": "assistant", "content": None}
        for step in steps:
            message |= step
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        return {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}

    async def _events(self, steps):
        def event(delta, finish_reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n".encode()

        try:
            for step in steps:
                if step is None:
                    return
                if isinstance(step, threading.Event):
                    while not step.is_set():
                        await asyncio.sleep(0.01)
                else:
                    yield step if isinstance(step, bytes) else event(step)
            yield event({}, self.finish_reason) + b"data: [DONE]\n\n"
        finally:
            self.ended.set()


@pytest.fixture
def memory(tmp_path):
    pytest.importorskip("onnxruntime")  # The server would import it on a thread, too late to skip.
    with Memory(tmp_path / "memory") as opened:
        yield opened


@pytest.fixture
def mock():
    return MockUpstream()


@pytest.fixture
def front(memory, mock, serve):
    """Starts the memory in front of `mock`. It takes the arguments of `create_app`."""
    url = str(serve(mock.app)[1].base_url)
    return lambda **given: serve(create_app(Upstream(memory, None, url, "theirs"), **given))


@pytest.fixture
def keyed(tmp_path):
    """Access by the keys "ana-0123456789abcdef" and "proxy-0123456789abcdef"."""
    (path := tmp_path / "keys.toml").write_text(
        '\ufeffproxies = ["proxy-0123456789abcdef"]\r\n[users]\r\nana = "ana-0123456789abcdef"',
        encoding="utf-8",
    )
    return Access("127.0.0.1", read_keys(path))
