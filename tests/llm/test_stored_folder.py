"""A folder in each released format still opens, whole."""

import lzma
from pathlib import Path

from everlearn.llm import Assistant


def test_format_1(folder):
    folder.mkdir()
    stored = Path(__file__).parent / "stored/format-1.sqlite3.xz"
    (folder / "assistant.sqlite3").write_bytes(lzma.decompress(stored.read_bytes()))
    with Assistant(folder, lazy=True) as assistant:
        (verdict,) = assistant.explain("What does Orla Finch do for a living?", "ana")
        assert (verdict.fact.answer, verdict.is_open) == ("glassblower", True)
        assert assistant.recall("mountain walks", 1, "ana")[0].text == "We went hiking."
        assistant.remember("I moved to Oslo.", "ana")
        assert [each.text for each in assistant.episodes("ana") if each.outdated] == [
            "I live in Lima."
        ]
        resent = [{"role": "user", "content": each} for each in ("I like eels.", "Hello")]
        assert "eels" not in str(assistant.hear(resent, "ana").messages)
