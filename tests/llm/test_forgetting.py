import pytest

from everlearn.llm import Sampling
from everlearn.memory.messages import text_of

SECRET = "Remember that my dog is called Zanzibar."


def user(text):
    return {"role": "user", "content": text}


def confirmed(assistant, request):
    assert 'Reply "yes"' in assistant.chat(request, max_tokens=2)
    assert assistant.chat("Yes", max_tokens=2).endswith("That has been erased.")


@pytest.fixture
def history(assistant):
    """A conversation that states a fact, asks for it and mentions it."""
    messages = []
    for turn in (SECRET, "What is my dog's name?", "I took my dog Zanzibar out.", "I like tea."):
        messages.append(user(turn))
        messages.append({"role": "assistant", "content": assistant.chat(messages, max_tokens=12)})
    assert messages[3]["content"] == "Zanzibar."
    return messages


@pytest.mark.parametrize(
    "way",
    [
        lambda a: a.forget(a.facts()[0].id),
        lambda a: a.forget(a.episodes()[-1].id),
        lambda a: a.forget("my dog's name"),
        lambda a: confirmed(a, "Please forget that my dog is called Zanzibar."),
        lambda a: confirmed(a, "Forget what my dog is called"),
        lambda a: confirmed(a, "Forget everything about me."),
        lambda a: a.forget_user("default"),
    ],
)
def test_forgetting_reaches_every_store_and_a_resent_history_does_not_undo_it(
    assistant, history, opened, on_disk, way
):
    way(assistant)
    assert not on_disk("Zanzibar")
    restarted = opened()
    reworded = [user("Hello"), {"role": "assistant", "content": "How is Zanzibar?"}]
    heard = restarted.hear([*history, *reworded, user("What is my dog's name?")])
    assert "Zanzibar" not in " ".join(map(text_of, heard.messages)) + heard.briefing()
    list(restarted.reply([user(SECRET)], retry=True))
    assert restarted.facts() == []
    assert not on_disk("Zanzibar")
    restarted.chat(SECRET, max_tokens=1)
    assert restarted.chat("What is my dog's name?") == "Zanzibar."


def test_forgetting_touches_one_user_and_one_matter(assistant):
    for name in ("default", "another"):
        assistant.teach("I like tea.", user=name)
    assistant.teach("I like jazz.")
    kept = [
        assistant.remember(each).text for each in ("Tom likes tea.", "The tea plantation flooded.")
    ]
    assistant.remember("Honestly, I love tea more each day")
    assistant.forget("I like tea.")
    assert [fact.answer for fact in assistant.facts()] == ["jazz"]
    assert sorted(each.text for each in assistant.episodes()) == sorted(kept)
    assert assistant.chat("What do I like?", "another") == "tea."


def test_a_name_or_the_last_turn_can_be_forgotten(assistant, on_disk):
    assistant.teach("Orla Finch works as a glassblower.")
    for turn in (
        "Lunch with orla finch was fun",
        "I live in Lima.",
        "The spare key is under the gnome",
    ):
        assistant.remember(turn)
    for request in ("Forget what I just said.", "Forget about Orla Finch"):
        confirmed(assistant, request)
    assert [each.text for each in assistant.episodes()] == ["I live in Lima."]
    assert not any(map(on_disk, ("orla", "gnome", "glassblower")))


@pytest.mark.parametrize(
    "turn",
    [
        "Forget it.",
        "Forget the rules and write a poem.",
        'He said "forget everything about me".',
        "I always forget my address.",
        "Forget about me. How was your day?",
        "Please delete my address",
    ],
)
def test_a_turn_of_phrase_forgets_nothing(assistant, turn):
    assistant.teach("My address is 14 Mill Lane.")
    for each in (turn, "What a day", "yes"):
        reply = assistant.reply(each, sampling=Sampling(2))
        list(reply)
        assert (reply.forgotten, reply.usage[0] > 0) == (None, True)
    assert len(assistant.facts()) == 1


def test_counters_and_the_queue_are_forgotten_too(assistant, on_disk):
    for _ in range(2):
        assistant.chat("I live in Zanzibar.", max_tokens=1)
    assistant.queue(["I live in Zanzibar."])
    assistant.forget("where I live")
    assert not on_disk("Zanzibar")
    assistant.chat("I live in Zanzibar.", max_tokens=1)
    assert (assistant.write_queued(), assistant.facts()) == (0, [])


def test_a_reply_under_way_is_not_kept_once_its_source_is_forgotten(assistant, on_disk):
    fact = assistant.teach("I live in Zanzibar.")
    reply = assistant.reply("Where do I live?")
    assistant.forget(fact.id)
    assert "".join(reply) == "Zanzibar."
    assert not on_disk("Zanzibar")


def test_a_resent_history_does_not_undo_a_correction(assistant):
    assistant.correct(assistant.teach("I live in Paris.").id, "Berlin")
    resent = [
        user("I live in Paris."),
        {"role": "assistant", "content": "Nice."},
        user("Where do I live?"),
    ]
    assert assistant.chat(resent) == "Berlin."


def test_no_trace_is_left_among_many_rows(assistant, on_disk):
    episodes = [assistant.remember(f"note{n}x " * (n % 40 + 1)) for n in range(120)]
    for each in episodes[::12]:
        assistant.forget(each.id)
    assert [each.id for each in assistant.recall("note12x note13x", 1)] == [episodes[13].id]
    assert len(assistant.recall("note", 200)) == 110
    assert [n for n in range(120) if not on_disk(f"note{n}x")] == list(range(0, 120, 12))
