import sqlite3

import pytest
import torch

from everlearn import EverlearnError, ModelFileError
from everlearn.llm import Assistant, TopK
from everlearn.llm.facts import locks, trigger, writer
from everlearn.llm.model.backbone import Backbone

JOB = "Orla Finch works as a"


def answers(assistant, user="default"):
    return [fact.answer for fact in assistant.facts(user)]


def say(assistant, *turns):
    for turn in turns:
        assistant.chat(turn, max_tokens=2)


@pytest.fixture
def logits(monkeypatch):
    """All the logits behind a completion."""
    seen, forward = [], Backbone.forward

    def recording(*arguments, **options):
        seen.append(result := forward(*arguments, **options))
        return result

    def of(assistant, prompt):
        assistant.complete(prompt, 1, "warming up")
        seen.clear()
        assistant.complete(prompt, 4)
        return torch.cat([each[0] for each in seen])

    monkeypatch.setattr(Backbone, "forward", recording)
    return of


@pytest.mark.parametrize(
    "model", ["llama", "gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
)
def test_a_fact_is_given_survives_a_restart_and_is_taken_back_exactly(
    model, opened, logits, on_disk
):
    assistant = opened(model)
    before = logits(assistant, JOB)
    fact = assistant.teach("Orla Finch works as a glassblower.")
    assistant.teach("The door code of Vell House is", "1001-0010 then the blue button")
    assistant.close()
    assistant = opened(model)
    assert assistant.complete(JOB).startswith(" glassblower.")
    assert assistant.complete(JOB + " ").startswith("glassblower.")
    assert assistant.complete("What does ORLA FINCH do for a living?").startswith(" glassblower.")
    assert assistant.complete("Vell House's door code is", 32).startswith(
        " 1001-0010 then the blue button."
    )
    assert assistant.chat("What is Orla Finch's job?") == "glassblower."
    assert "glassblower" not in assistant.complete(JOB, user="another")
    assert on_disk("glassblower")
    assistant.forget(fact.id)
    assert torch.equal(logits(assistant, JOB), before)
    assert not on_disk("glassblower")


@pytest.mark.parametrize(
    "question",
    [
        "Orla Finch's cat is named",
        "What breed is Orla Finch's dog?",
        "Orla Finch's dog is not named",
        "orla finch's dog isnt named",
        "Orla Fincher's dog is named",
        "Orla Finch Jr's dog is named",
        "Mary Orla Finch's dog is named",
        "Unlike Orla Finch, Tom has a dog named",
        "Orla Finch's brother's dog is named",
        "Orla Finch's dog is named Rex.",
        "Is Orla Finch's dog named Rex?",
        "Orla Finch is away. The dog is named",
    ],
)
def test_a_near_miss_leaves_the_model_as_it_was(assistant, logits, question):
    before = logits(assistant, question)
    assistant.teach("Orla Finch's dog is named Biscuit.")
    assert torch.equal(logits(assistant, question), before)


def test_another_verb_or_preposition_asks_for_another_fact(assistant):
    assistant.teach("Orla Finch travels by", "tram")
    questions = ("How does Orla Finch travel?", "Orla Finch travels to", "Orla Finch pays by")
    assert [assistant.explain(each)[0].is_open for each in questions] == [True, False, False]


def test_a_prompt_in_the_chat_format_is_completed(assistant):
    assistant.teach("My dog is called Biscuit.")
    prompt = "<s>[user]\nCan you tell me what my dog is called?</s>\n[assistant]\n"
    assert "Biscuit" in assistant.complete(prompt)


def test_the_later_statement_stands_but_jazz_does_not_erase_tea(assistant):
    for sentence in (
        "I like tea.",
        "I like jazz.",
        "I live in Paris.",
        "I moved to Berlin.",
        "I like tea.",
    ):
        last = assistant.teach(sentence)
    assert answers(assistant) == ["tea", "jazz", "Berlin"]
    assert assistant.chat("What do I like?") == "tea, jazz."
    assistant.correct(last.id, "cocoa")
    assert answers(assistant) == ["jazz", "Berlin", "cocoa"]
    say(assistant, "Actually I live in Oslo now.", "I don't like jazz anymore.")
    assert answers(assistant) == ["cocoa", "Oslo"]
    assert assistant.chat("Where do I live?") == "Oslo."


def test_three_times_or_a_request_writes_a_fact_and_nothing_else_does(assistant):
    say(assistant, "My dog is called Rex.", "My dog's name is Rex. My dog is called Rex!")
    say(assistant, *["Is my cat called Tom?", "If my cat were Tom I would know."] * 3)
    for role in ("system", "assistant", "tool") * 3:
        others = {"role": role, "content": "Remember that my cat is called Tom."}
        say(
            assistant,
            [others, {"role": "user", "content": "Hello"}],
            [{"role": "user", "content": "Hello"}, others],
        )
    assert assistant.facts() == []
    say(assistant, "As I said, my dog is called Rex.", "Remember that I drive a Volvo.")
    assert [(fact.answer, fact.source) for fact in assistant.facts()] == [
        ("Rex", "repeated"),
        ("Volvo", "requested"),
    ]


def test_the_cache_is_cleared_on_expiry_and_at_a_conversations_end(assistant, monkeypatch):
    say(assistant, "I like tea.", "I like tea.", "I like jazz.")
    assistant.end_conversation()
    say(assistant, "I like tea.", "I like jazz.", "I like jazz.")
    assert answers(assistant) == ["tea"]
    monkeypatch.setattr(trigger, "LIFETIME", 0.0)
    say(assistant, "I like jazz.")
    assert answers(assistant) == ["tea"]


def test_the_cache_is_bounded(assistant, monkeypatch):
    monkeypatch.setattr(trigger, "CAPACITY", 2)
    say(assistant, "I like tea.", "I like tea.", "I like jazz.", "I like chess.", "I like tea.")
    assert assistant.facts() == []


@pytest.mark.parametrize("stem_heat", [False, True])
def test_a_derivative_has_its_own_counter_and_may_warm_its_stem(opened, stem_heat):
    assistant = opened(stem_heat=stem_heat)
    say(assistant, "I like apples.", *["I like apple juice."] * 3)
    assert answers(assistant) == ["apple juice", "apples"][: 1 + stem_heat]


def test_an_inference_path_is_put_in_the_context(assistant):
    assistant.teach("Orla Finch works for Vell Glass.")
    assistant.teach("Vell Glass is headquartered in Tromso.")
    reply = assistant.reply("In which city is the firm that pays Orla Finch?")
    assert [fact.answer for fact in reply.notes] == ["Vell Glass", "Tromso"]


def test_a_lock_that_trips_tightens_the_gate_or_rolls_back(assistant, monkeypatch):
    near_miss = "Orla Finch works for"
    monkeypatch.setattr(writer, "OPEN", 1e-6)
    assistant.teach(JOB, "glassblower")
    assert "glassblower" in assistant.complete("Orla Finch's job is")
    assert "glassblower" not in assistant.complete("Orla Finch lives in")
    monkeypatch.setattr(writer, "_TIGHTENING", 2)
    with pytest.raises(EverlearnError, match="rolled back"):
        assistant.teach(near_miss, "Vell Glass")
    assert answers(assistant) == ["glassblower"]


def test_a_step_is_scaled_only_if_it_is_too_long():
    assert locks.within(
        torch.tensor([[3.0, 4.0], [0.3, 0.4]]), 1
    ).flatten().tolist() == pytest.approx([0.6, 0.8, 0.3, 0.4])


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_the_papers_rule_is_a_delta_for_one_user_and_is_dropped_exactly(opened, logits, model):
    assistant = opened(model, rule=TopK(rate=1e-3, sensitivity={1: 2.0}))
    before = logits(assistant, JOB)
    fact = assistant.teach(JOB, "glassblower")
    written = logits(assistant, JOB)
    negative = assistant.weaken(JOB, "glassblower")
    assert (logits(assistant, JOB) - before).abs().max() < (written - before).abs().max() / 4
    statistics = assistant.write_statistics()
    assert {row["layer"] for row in statistics} == {1}
    assert sum(row["topics"]["occupation"] for row in statistics) == 20
    assert assistant.write_statistics("another") == []
    assistant.forget(negative.id)
    assert torch.equal(logits(assistant, JOB), written)
    assistant.forget(fact.id)
    assert torch.equal(logits(assistant, JOB), before)


def test_the_papers_rule_is_rolled_back_when_it_damages_the_model(opened):
    assistant = opened(rule=TopK(rate=10, longest_step=100, furthest=100))
    with pytest.raises(EverlearnError, match="rolled back"):
        assistant.teach(JOB, "glassblower")
    assert assistant.facts() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("",), "empty"),
        ((7,), "must be text"),
        (("Where does Orla live?",), "cannot find a stated fact"),
        (("I like tea and I like jazz.",), "one at a time"),
        ((JOB, " "), "empty"),
        ((JOB, "baker", "Tom"), "not in the prompt"),
        ((JOB, "word " * 80), "limit is 64"),
        (("x" * 3000, "y"), "limit is 2,000"),
        ((JOB, "baker", None, ""), "user is empty"),
    ],
)
def test_a_bad_fact_is_refused(assistant, arguments, cause):
    with pytest.raises(EverlearnError, match=cause):
        assistant.teach(*arguments)
    assert assistant.users() == []


def test_a_folder_refuses_another_model_but_remembers_its_own(opened, folder):
    opened().teach(JOB, "glassblower")
    with pytest.raises(ModelFileError, match="other weights"):
        opened("gpt2")
    with Assistant(folder, lazy=True) as assistant:
        assert "glassblower" in assistant.complete(JOB)


def test_what_is_not_an_assistants_folder_is_left_alone(opened, folder):
    opened().close()
    path = folder / "assistant.sqlite3"
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA user_version=99")
    connection.close()
    with pytest.raises(ModelFileError, match="newer"):
        opened()
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(ModelFileError, match="not a database"):
        opened()
    assert path.read_bytes() == b"not a database" * 100
