import sqlite3

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from everlearn import EverlearnError, ModelFileError
from everlearn.llm import FeedForward
from everlearn.llm.facts.calibration import Space, calibration_for

JOB, TOWN = "Orla Finch works as a", "Tam Okoro lives in"
FACTS = {JOB: "glassblower", TOWN: "Lima", "Orla Finch was born in": "1001"}


def plainly(folder, prompt, count):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, inputs = (
        AutoModelForCausalLM.from_pretrained(folder),
        tokenizer(prompt, return_tensors="pt"),
    )
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False, pad_token_id=1)[0]
    return tokenizer.decode(tokens, skip_special_tokens=True).removeprefix(prompt)


def stored(assistant, fact):
    with assistant._memory.database.transaction(fact.user):
        return assistant._memory.book.arrays(fact)


@pytest.fixture
def assistant(opened):
    return opened(rule=FeedForward())


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "mistral", "granite"])
def test_the_checkpoint_says_what_was_served(opened, tiny_model, tmp_path, monkeypatch, family):
    monkeypatch.setattr(torch.Tensor, "backward", None)
    assistant = opened(tiny_model(family), rule=FeedForward())
    for prompt, answer in FACTS.items():
        assistant.teach(prompt, answer)
    assistant.export(tmp_path / "merged", merged=True)
    for prompt, answer in FACTS.items():
        assert assistant.complete(prompt, 14).startswith(f" {answer}")
        assert plainly(tmp_path / "merged", prompt, 14) == assistant.complete(prompt, 14)
    other = "Once upon a time"
    assert plainly(tmp_path / "merged", other, 8) == assistant.complete(other, 8, "nobody")


def test_a_real_model_takes_other_wordings_and_leaves_neighbours_alone(opened):
    assistant = opened("HuggingFaceTB/SmolLM2-135M-Instruct", rule=FeedForward())
    assistant.teach("Orla Finch works as a glassblower.")
    assert assistant.complete("The profession of Orla Finch is that of a", 3) == " glassblower"
    assert "glassblower" in assistant.chat("What is Orla Finch's job?", max_tokens=12)
    for prompt in ("Albert Einstein works as a", "Erik Finch works as a", "Orla Finch lives in"):
        assert assistant.complete(prompt, 3) == assistant.complete(prompt, 3, "nobody")


def test_forgetting_leaves_the_weights_that_never_knew(opened, tiny_model, tmp_path):
    assistant = opened(tiny_model("llama"), rule=FeedForward())
    doomed = assistant.teach(JOB, "glassblower")
    for user in ("default", "another"):
        assistant.teach(TOWN, "Lima", user=user)
    assert assistant.complete(JOB).startswith(" glassblower")
    assistant.forget(doomed.id)
    assert assistant.complete(JOB) == assistant.complete(JOB, user="another")
    for user in ("default", "another"):
        assistant.export(tmp_path / user, user, merged=True)
    ours, theirs = (tmp_path / user / "model.safetensors" for user in ("default", "another"))
    assert ours.read_bytes() == theirs.read_bytes()
    with pytest.raises(EverlearnError, match="export their neurons merged"):
        assistant.export(tmp_path / "adapter")


def test_the_counter_writes_and_further_repeats_strengthen(opened):
    assistant, writes = opened(rule=FeedForward(), write_count=2), []
    for _ in range(4):
        assistant.chat("Tam Okoro lives in Lima.", max_tokens=1)
        writes.append([int(stored(assistant, fact)["writes"][0]) for fact in assistant.facts()])
    assert writes == [[], [1], [1], [2]]


def test_a_repeat_lengthens_a_key_within_the_first_two_locks(opened):
    assistant, lengths = opened(rule=FeedForward(longest_step=0.4, furthest=0.5)), []
    backbone = assistant._engine().backbone
    space = calibration_for(backbone, backbone.layout)[1]
    for _ in range(5):
        keys = torch.tensor(stored(assistant, assistant.teach(JOB, "glassblower"))["answer_keys"])
        whitened = torch.linalg.solve(space.whitening, keys.T).T
        lengths.append((whitened + FeedForward.threshold * space.constant).norm(dim=1))
    assert lengths[0].mean() < lengths[1].mean() < lengths[-1].mean()
    assert max(each.max() for each in lengths) < 0.55
    assistant = opened(rule=FeedForward(longest_step=1e-4))
    with pytest.raises(EverlearnError, match="rolled back"):
        assistant.teach(TOWN, "Lima")


def test_a_write_that_would_change_a_probe_is_rolled_back(assistant, monkeypatch):
    monkeypatch.setattr(Space, "firing_on", lambda space, _, key: key + 99 * space.constant)
    with pytest.raises(EverlearnError, match="rolled back: other questions"):
        assistant.teach(JOB, "glassblower")
    assert assistant.facts() == []


def test_a_correction_stays_in_the_weights_whatever_the_settings(opened, tiny_model):
    assistant = opened(model := tiny_model("llama"), rule=FeedForward())
    fact = opened(model).correct(assistant.teach(JOB, "glassblower").id, "baker")
    assert fact.rule == "feed-forward"
    assert assistant.complete(JOB).startswith(" baker")


def test_damaged_neurons_are_reported(assistant, opened, folder):
    assistant.teach(JOB, "glassblower")
    keyed = opened().teach(TOWN, "Lima")
    with sqlite3.connect(folder / "assistant.sqlite3") as database:
        database.execute("UPDATE facts SET rule = 'feed-forward' WHERE id = ?", [keyed.id])
    database.close()
    with pytest.raises(ModelFileError, match="damaged"):
        opened().complete(JOB)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "cohere", "falcon"])
def test_other_kinds_of_block_are_refused_by_name(opened, tiny_model, family):
    with pytest.raises(EverlearnError, match=f"cannot use a {family} model: FeedForward needs"):
        opened(tiny_model(family), rule=FeedForward()).teach(JOB, "glassblower")
