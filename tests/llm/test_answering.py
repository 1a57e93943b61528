"""A fact is the whole reply only when nothing else is wanted."""

import pytest

from everlearn import Memory
from everlearn.llm import Sampling

HOME = "Where do I live?"


def answer(assistant, messages):
    """The facts that were forced, and all that the model was given to read."""
    reply = assistant.reply(messages, sampling=Sampling(2))
    shown = [each.text for each in (*reply.notes, *reply.recalled)]
    return [each.answer for each in reply.stated], " ".join(shown)


@pytest.fixture
def told(assistant):
    assistant.chat("Remember that I live in Leeds.", max_tokens=1)
    return assistant


def test_a_plain_question_gets_the_fact_despite_other_talk(told):
    for turn in ("My sister lives in Porto.", "I work as a baker.", "Lovely weather", HOME):
        told.chat(turn, max_tokens=1)
    persona = {"role": "system", "content": "You are a helpful assistant."}
    for asked in ("Hey, could you tell me where I live?", "Which city do I live in?", HOME):
        assert answer(told, [persona, {"role": "user", "content": asked}])[0] == ["Leeds"]


@pytest.mark.parametrize(
    "messages",
    [
        "Where should I live?",
        "What country do I live in?",
        "Give me three recipes. Where do I live?",
        "Where do I live, and what are three recipes from there?",
        [{"role": "system", "content": "Answer in JSON."}, {"role": "user", "content": HOME}],
    ],
)
def test_any_other_request_gets_it_as_a_note(told, messages):
    forced, shown = answer(told, messages)
    assert (forced, "Leeds" in shown) == ([], True)


@pytest.mark.parametrize(
    "later", ["We moved! Now living in York", "Sorry, I meant York.", "I live in York."]
)
def test_a_later_turn_on_the_matter_leaves_the_answer_to_the_model(told, later):
    told.chat(later, max_tokens=1)
    forced, shown = answer(told, HOME)
    assert (forced, "York" in shown) == ([], True)


def test_a_second_job_takes_no_fact_away(assistant):
    fact = assistant.teach("Marta Quill works as an accountant.")
    assistant.chat("Marta Quill works as a coach on Saturdays.", max_tokens=1)
    forced, shown = answer(assistant, "What does Marta Quill work as?")
    assert (assistant.facts(), forced) == ([fact], [])
    assert all(job in shown for job in ("accountant", "coach"))


def test_a_memory_alone_recalls_and_erases_a_taught_fact(assistant, folder, on_disk):
    fact = assistant.teach("Orla Finch works as a glassblower.")
    with Memory(folder) as memory:
        (found,) = memory.recall("What is Orla's trade?")
        assert (found.id, found.role) == (fact.id, "fact")
        assert memory.forget("Orla Finch").facts == [fact.id]
    assert (assistant.facts(), on_disk("glassblower")) == ([], False)
