"""mem0 on conversations given as JSON on standard input. It runs in mem0's own environment."""

import json
import os
import sys
import tempfile
import time
from typing import Any

from everlearn.memory.encoder import DEFAULT_ENCODER, as_encoder


class _Embedder:
    """Our encoder, in the place of mem0's."""

    def __init__(self) -> None:
        self._encoder = as_encoder(DEFAULT_ENCODER)

    def embed(self, text: str, memory_action: str | None = None) -> list[float]:
        return self._encoder.encode([text])[0].tolist()


def _run(turns: list[str], questions: list[str], folder: str) -> dict[str, Any]:
    from mem0 import Memory

    store = {"path": f"{folder}/qdrant", "embedding_model_dims": 384, "on_disk": True}
    unused = {"provider": "openai", "config": {"api_key": "never used"}}
    memory = Memory.from_config(
        {
            "vector_store": {"provider": "qdrant", "config": store},
            "llm": unused,
            "embedder": unused,
            "history_db_path": f"{folder}/history.db",
        }
    )
    memory.embedding_model = _Embedder()
    memory.embedding_model.embed("Loaded before the clock starts.")
    start = time.process_time()
    for at, text in enumerate(turns):
        memory.add(text, user_id="u", metadata={"at": at}, infer=False)
    stored = time.process_time()
    found = [memory.search(each, top_k=10, filters={"user_id": "u"}) for each in questions]
    return {
        "found": [[hit["metadata"]["at"] for hit in each["results"]] for each in found],
        "storing": stored - start,
        "recalling": time.process_time() - stored,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": scratch}
        given = json.load(sys.stdin)
        print(json.dumps([_run(x[0], x[1], f"{scratch}/{at}") for at, x in enumerate(given)]))
