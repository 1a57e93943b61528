import asyncio
import json
import lzma
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from everlearn import EverlearnError, Memory, ModelFileError
from everlearn.memory import MemoryFullError, NoSuchMemoryError

FILLER = "The committee met again and approved the minutes of its last meeting. " * 60


def texts(episodes):
    return [each.text for each in episodes]


class Letters:
    """An encoder of another width."""

    name = "letters"

    def encode(self, texts):
        rows = np.array([[x.count(chr(97 + at)) + 0.1 for at in range(26)] for x in texts], "f4")
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_scopes_metadata_and_times_narrow_every_read(memory):
    memory.remember("Red kite", scope="a", metadata={"n": 1, "tags": ["x"]}, time="2024-01-05")
    memory.remember("Blue kite", scope="b", metadata={"n": 7}, time="2024-03-05")
    memory.remember("Green kite", "other", "a")
    for only in (
        {"scope": "a"},
        {"where": {"tags": "x"}},
        {"where": {"n": {"lt": 5}}},
        {"until": "2024-03-05"},
    ):
        assert (
            texts(memory.recall("kite", **only)) == texts(memory.episodes(**only)) == ["Red kite"]
        )
    assert (memory.count(), memory.scopes()) == (2, ["a", "b"])
    assert memory.recall("kite", where={"n": 99}) == []


@pytest.mark.parametrize(
    ("turns", "question"),
    [
        (["My flight is on 12 March.", "Sorry, I meant the 14th."], "When is my flight?"),
        (["I live in Leeds.", "We moved! Now living in York"], "Where do I live?"),
        (
            ["Ola is on the Heron project.", "Ola has been moved to the Osprey project."],
            "Ola's project",
        ),
        (
            [
                "I prefer window seats.",
                "I prefer aisle seats now.",
                "Window seats after all, actually.",
            ],
            "Which seat do I prefer?",
        ),
    ],
)
def test_the_later_statement_comes_first_and_the_earlier_is_marked(memory, turns, question):
    memory.remember_many(["The printer is out of toner.", *turns, "Lunch was a disappointment."])
    found = memory.recall(question, len(turns))
    assert texts(found) == turns[::-1]
    assert [each.outdated for each in found] == [False, *[True] * (len(turns) - 1)]
    assert all(turn in memory.briefing(question) for turn in turns)


def test_a_hit_brings_the_turn_that_points_to_it_or_that_it_answers(memory):
    memory.remember_many(["My sister Anita lives in Porto.", "She's a vet."])
    assert "She's a vet." in memory.briefing("What does Anita do for a living?")
    memory.import_chat(
        [
            {"role": "assistant", "content": "What is your parrot called?"},
            {"role": "user", "content": "Captain"},
        ]
    )
    assert "Captain" in memory.briefing("What's my parrot's name?")


def test_a_relative_date_is_resolved_against_when_it_was_said(memory):
    memory.remember("Last Tuesday I had a root canal", time=datetime(2024, 5, 10, 12))
    assert memory.recall("dentist")[0].dates == {"Last Tuesday": "2024-05-07"}


def test_the_depths_of_a_document_are_found_and_erased(memory, tmp_path, on_disk):
    (tmp_path / "minutes.txt").write_text(f"{FILLER * 6}The safe opens with 90210733. {FILLER}")
    assert memory.import_files(tmp_path / "minutes.txt") == 1
    (found,) = memory.recall("How does the safe open?", 1)
    assert "90210733" in found.text
    memory.forget("90210733")
    assert memory.get(found.document).text.count("committee") == 420
    assert not on_disk("90210733")


def test_an_update_keeps_the_id_and_is_searched_anew(memory):
    kept = memory.remember("My kayak is orange.", metadata={"a": 1})
    assert memory.recall("kayak")
    new = memory.update(kept.id, "I play the oboe.", scope="music")
    assert (new.id, new.metadata, new.time) == (kept.id, {"a": 1}, kept.time)
    assert memory.recall("oboe", scope="music")[0].overlap == pytest.approx(1)
    with pytest.raises(NoSuchMemoryError):
        memory.update(kept.id, "Stolen", "another")


def test_an_export_is_imported_whole(memory, command, folder, tmp_path):
    memory.remember("We hiked.", scope="trips", metadata={"km": 9}, time=1e9, speaker="Ana")
    memory.remember(FILLER)
    (tmp_path / "all.jsonl").write_text(command("memory", "export", folder).out)
    assert command("memory", "import", folder, tmp_path / "all.jsonl", "--user", "b").status == 0
    ours, theirs = ([x | {"id": 0} for x in memory.export(user)] for user in ("default", "b"))
    assert ours == theirs
    (tmp_path / "bad.jsonl").write_text(json.dumps({"text": "Fine"}) + '\n{"txt": 1}')
    assert command("memory", "import", folder, tmp_path / "bad.jsonl").refused("line 2")
    assert memory.count() == 2


def test_a_cap_refuses_a_whole_batch_and_deletes_nothing(folder):
    with Memory(folder, max_episodes=2) as memory:
        memory.remember("One")
        with pytest.raises(MemoryFullError):
            memory.remember_many(["Two", "Three"])
        assert texts(memory.recall("One")) == ["One"]


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.remember(" "),
        lambda m: m.remember("x", metadata={"a": object()}),
        lambda m: m.remember("x", time="soon"),
        lambda m: m.remember_many("one text"),
        lambda m: m.recall("x", 0),
        lambda m: m.recall("x", where={"n": {"near": 1}}),
        lambda m: m.forget_where(),
        lambda m: m.remember_many([{"role": "user"}]),
    ],
)
def test_bad_input_is_refused(memory, call):
    with pytest.raises(EverlearnError):
        call(memory)
    assert memory.users() == []


def test_a_folder_keeps_its_encoder_until_it_is_reencoded(memory, folder):
    memory.remember_many(["zzz buzz", FILLER])
    with pytest.raises(ModelFileError, match="re-encode"):
        Memory(folder, encoder=Letters())
    memory.reencode(Letters())
    with Memory(folder, encoder=Letters()) as again:
        assert texts(again.recall("zz", 1)) == texts(memory.recall("zz", 1)) == ["zzz buzz"]


def test_async_calls_run_side_by_side(memory):
    async def run():
        await asyncio.gather(*(memory.aremember(f"Note {number}") for number in range(8)))
        return await memory.arecall("note")

    assert len(asyncio.run(run())) == 8


def test_a_summary_is_grounded_linked_and_erased_with_its_turn(memory):
    turns = memory.remember_many(["My sister Anita lives in Porto.", "I collect stamps."])
    reply = "- The user's sister Anita lives in Porto.\n- Anita has 3 cats in Lisbon."
    (summary,) = memory.summarise(lambda _: reply)
    assert memory.summarise(lambda _: pytest.fail("Each turn is read once")) == []
    assert {x.id: x.sources for x in memory.recall("Anita")}[summary.id] == (turns[0].id,)
    assert memory.forget(turns[0].id).episodes == [turns[0].id, summary.id]


def test_it_needs_neither_pytorch_nor_numba(folder):
    script = "import sys, everlearn; m = everlearn.Memory(sys.argv[1]); m.remember('Hi')\n"
    script += "assert m.recall('Hi'); assert not {'torch', 'numba'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_a_folder_of_format_2_opens_whole(folder):
    folder.mkdir()
    stored = Path(__file__).parent / "stored/format-2.sqlite3.xz"
    (folder / "assistant.sqlite3").write_bytes(lzma.decompress(stored.read_bytes()))
    with Memory(folder) as memory:
        (found,) = memory.recall("mountain walks", 1, "ana", "trips", {"km": 9})
        assert (found.text, found.time) == ("We went hiking.", 1e9)
        resent = [{"role": "user", "content": each} for each in ("I like eels.", "Hello")]
        assert "eels" not in str(memory.hear(resent, "ana").messages)


def test_a_text_in_the_folders_place_makes_no_folder(memory, command, folder, tmp_path):
    assert command("memory", "remember", tmp_path / "I like tea", folder).refused("give it first")
    assert not (tmp_path / "I like tea").exists()
