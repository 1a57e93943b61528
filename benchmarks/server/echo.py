"""An upstream that costs nothing. Its reply lists the code words in its prompt.

So a client can tell whose memories were in the prompt. Run it as a script.
"""

import logging
import re

import orjson
from fastapi import Request, Response

from everlearn.serve import protocol
from everlearn.serve.base import base_app, listening, run
from everlearn.serve.sending import event, json_response

CODE = re.compile(r"\bZ[a-z]{2}x\d+\b")


def code_word(client: int, number: int) -> str:
    """A word of no language. Its first three letters say which of 676 clients owns it."""
    first, second = divmod(client, 26)
    return f"Z{chr(ord('a') + first)}{chr(ord('a') + second)}x{number}"


async def _chat(request: Request) -> Response:
    body = orjson.loads(await request.body())
    prompt = " ".join(each["content"] for each in body["messages"])
    said = {"role": "assistant", "content": " ".join(["Noted", *sorted(set(CODE.findall(prompt)))])}
    head = protocol.heading("echo")
    if not body.get("stream"):
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        return json_response(head | {"choices": [choice]})
    chunks = protocol.chunk(head, said), protocol.chunk(head, {}, "stop")
    events = b"".join(map(event, chunks)) + b"data: [DONE]\n\n"
    return Response(events, media_type="text/event-stream")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    app = base_app()
    app.post("/v1/chat/completions")(_chat)
    run(app, listening("127.0.0.1", 0))
