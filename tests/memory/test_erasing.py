import sqlite3
from contextlib import closing

import pytest

SAID = [
    "My dog is called Biscuit.",
    "Buy a chocolate biscuit for the party.",
    "Biscuit's vet is on 0113 496 0000.",
    "I live in Lisbon and I'm allergic to nuts.",
    "My PIN is 4417.",
    "Our wedding in Paris is on 9 June.",
]


@pytest.fixture
def told(memory):
    memory.remember_many(SAID)
    return memory


def held(memory):
    return [each.text for each in memory.episodes()][::-1]


def test_a_statement_goes_and_other_mentions_stay(told):
    preview = told.forget("my dog's name", dry_run=True)
    assert held(told) == SAID
    assert told.forget("my dog's name") == preview
    assert held(told) == SAID[1:]


@pytest.mark.parametrize("words", ["I live in Lisbon", "where I live", "Lisbon"])
def test_the_rest_of_a_turn_is_kept(told, on_disk, words):
    (gone,) = told.forget(words).erased
    assert (gone.text, gone.kept) == ("I live in Lisbon", "I'm allergic to nuts.")
    assert told.recall("allergies", 1)[0].text == gone.kept
    assert not on_disk("Lisbon")


def test_the_same_words_in_another_record_stay(memory):
    first, _ = (memory.remember("The order is late.", metadata={"order": n}) for n in (1, 2))
    assert memory.forget(first.id).episodes == [first.id]


@pytest.mark.parametrize(
    "turn",
    ["Forget about me. How was your day?", "Will you forget me?", "Forget Paris. Let's do Rome."],
)
def test_talk_erases_nothing(told, turn):
    for each in (turn, "Yes, but keep the date", "yes"):
        assert told.hear(each).forgotten is None
    assert held(told)[: len(SAID)] == SAID


def test_a_yes_erases_what_was_offered_and_blanks_the_history(told, on_disk):
    messages = [{"role": "user", "content": x} for x in (SAID[4], "Please delete my PIN")]
    asked = told.hear(messages)
    assert '- "My PIN is 4417."' in asked.notice
    told.keep_reply(asked, "Your PIN 4417?" + asked.notice)
    assert told.hear("yes", "another").forgotten is None
    messages += [
        {"role": "assistant", "content": "Your PIN 4417?" + asked.notice},
        {"role": "user", "content": "Yes please"},
    ]
    heard = told.hear(messages)
    assert heard.forgotten
    assert "4417" not in str(heard.messages)
    assert held(told) == [*SAID[:4], SAID[5]]
    assert not on_disk("4417.")


def test_a_yes_in_another_conversation_erases_nothing(told):
    assert told.hear("Please delete my PIN").offer
    other = [{"role": "user", "content": each} for each in ("Is it cold?", "yes")]
    assert told.hear(other).forgotten is None


def test_an_outside_reader_holds_up_nobody(told, folder, on_disk):
    with closing(sqlite3.connect(folder / "assistant.sqlite3", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM episodes").fetchone()
        assert told.forget("Lisbon")
        assert told.remember("Still here", "another") == told.episodes("another")[0]
    told.remember("It has left")
    assert not on_disk("Lisbon")


def test_an_old_sqlite_is_named(folder, monkeypatch):
    from everlearn import EverlearnError, Memory

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(EverlearnError, match=r"SQLite 3\.35"):
        Memory(folder)
