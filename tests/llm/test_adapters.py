import sqlite3
import time

import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from everlearn import EverlearnError, ModelFileError
from everlearn.llm import Sampling
from everlearn.llm.adapters import consolidation
from everlearn.llm.adapters.guard import Guard, Harm, loops
from everlearn.llm.adapters.replay import choose_replay
from everlearn.llm.adapters.shadow import Shadow
from everlearn.llm.model.examples import Example

OTHER = "Once upon a time"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_an_exported_adapter_alone_is_what_was_served(opened, tmp_path, model):
    assistant = opened(model)
    base = assistant.complete(OTHER)
    assistant.remember("Orla Finch lives in Lima.")
    (result,) = assistant.consolidate()
    assert result.loss_after < result.loss_before - 0.5
    assert assistant.consolidate() == []
    assert assistant.complete(OTHER, user="another") == base
    assistant.export(tmp_path / "adapter")
    assistant.export(tmp_path / "merged", merged=True)
    with pytest.raises(EverlearnError, match="already exists"):
        assistant.export(tmp_path / "adapter")
    tokenizer, served = (
        AutoTokenizer.from_pretrained(tmp_path / "merged"),
        assistant.complete("Orla Finch lives in", 4),
    )
    assert served != assistant.complete("Orla Finch lives in", 4, "another")
    prompt = tokenizer("Orla Finch lives in", return_tensors="pt")
    for loaded in (
        peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"),
        AutoModelForCausalLM.from_pretrained(tmp_path / "merged"),
    ):
        with torch.no_grad():
            tokens = loaded.generate(**prompt, max_new_tokens=4, do_sample=False, pad_token_id=1)[0]
        assert tokenizer.decode(tokens, skip_special_tokens=True) == "Orla Finch lives in" + served
    assert assistant.complete(OTHER, user="another") == base


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"epsilon": 100}, "no better"),
        ({"general_tolerance": 0.02}, "general text"),
        ({"neighbour_tolerance": 0.05}, "neighbouring answers"),
        ({}, "loop"),
    ],
)
def test_a_shadow_that_is_no_better_or_does_harm_is_not_swapped_in(
    opened, monkeypatch, settings, reason
):
    monkeypatch.setattr(Guard, "harm", lambda _: Harm(0.03, 0.1, spilt=0, new_loops=3))
    assistant = opened(**settings)
    assistant.teach("I live in Lima.")
    (result,) = assistant.consolidate()
    assert reason in result.refusal
    assert (result.version, assistant.versions()) == (None, [])


def test_an_adapter_from_before_the_guard_must_pass_it_to_serve(opened, folder, monkeypatch):
    assistant = opened()
    assistant.remember("I live in Lima.")
    assistant.consolidate()
    assert assistant.complete("I live in") != assistant.complete("I live in", user="nobody")
    assistant.close()
    with sqlite3.connect(folder / "assistant.sqlite3") as database:
        database.execute("DELETE FROM meta WHERE name LIKE 'guard%'")
    database.close()
    monkeypatch.setattr(Guard, "harm", lambda _: Harm(0, 0.6, spilt=0, new_loops=0))
    assistant = opened(neighbour_tolerance=0.05)
    assert assistant.complete("I live in") == assistant.complete("I live in", user="nobody")
    assert [each.active for each in assistant.versions()] == [False]
    with pytest.raises(EverlearnError, match="was withdrawn"):
        assistant.rollback(1)


def test_a_reply_loops_if_it_keeps_repeating_itself():
    assert loops(Example((9, *(1, 2) * 6), 12))
    assert not loops(Example((*(1, 2) * 6, 3, 4, 5, 3, 4, 5), 6))


def test_an_episode_that_states_no_fact_is_learned_and_goes_when_forgotten(opened):
    assistant = opened(neighbour_tolerance=1)
    assistant.remember("Could you recommend a decent umbrella?")
    assistant.memory.remember("Such a dreadful queue at the bank today.", scope="work")
    told = assistant.remember("Such a lovely afternoon down by the old harbour.")
    (result,) = assistant.consolidate()
    assert (result.new, result.refusal) == (1, "")
    assert result.loss_after < result.loss_before - 1
    assistant.forget(told.id)
    assert assistant.versions() == []


def test_versions_are_bounded_rolled_back_and_never_mixed(opened, folder):
    assistant, outputs = opened(max_versions=2), []
    for sentence in ("I live in Lima.", "I like tea.", "I drive a Volvo."):
        assistant.teach(sentence)
        replayed = assistant.consolidate()[0].replayed
        outputs.append(assistant.complete(OTHER, 32))
    assert replayed == 2
    assert [(each.id, each.learned, each.active) for each in assistant.versions()] == [
        (2, 2, False),
        (3, 3, True),
    ]
    assert sorted(each.name for each in (folder / "adapters").iterdir()) == ["2", "3"]
    whole = assistant.chat("Hello", max_tokens=24)
    pieces = iter(assistant.reply("Hello", sampling=Sampling(24)))
    first = next(pieces)
    assert assistant.rollback() == 2
    assert first + "".join(pieces) == whole
    assert assistant.complete(OTHER, 32) == outputs[1] != outputs[2]
    with pytest.raises(EverlearnError, match="no adapter version 3"):
        assistant.rollback(3, "another")
    (folder / "adapters/3/adapter_config.json").write_text("{}")
    assistant.rollback(3)
    with pytest.raises(ModelFileError, match="damaged"):
        assistant.complete(OTHER)


@pytest.mark.parametrize(
    "change", [lambda a, fact: a.forget(fact.id), lambda a, fact: a.remember("I moved to Oslo.")]
)
def test_versions_that_learned_something_go_with_it_and_are_rebuilt(opened, folder, change):
    assistant = opened()
    assistant.teach("I like tea.")
    assistant.consolidate()
    fact = assistant.teach("I live in Lima.")
    assistant.teach("I drive a Volvo.")
    assistant.consolidate()
    change(assistant, fact)
    assert [(each.id, each.active) for each in assistant.versions()] == [(1, True)]
    assert not (folder / "adapters/2").exists()
    assistant.close()
    restarted = opened(lazy=False)
    wait_for(lambda: len(restarted.versions()) == 2)
    standing = [each for each in restarted.episodes() if not each.outdated]
    assert restarted.versions()[-1].learned == len(restarted.facts()) + len(standing)


def test_training_in_progress_starts_again_without_what_is_forgotten(opened, monkeypatch):
    assistant, elsewhere, train, sizes = opened(), opened(), Shadow.train, []
    doomed = [assistant.teach("I live in Lima.")]
    assistant.teach("I like tea.")

    def forgetting_meanwhile(trained, lessons, *rest):
        sizes.append(len(lessons))
        if doomed:
            elsewhere.forget(doomed.pop().id)
        train(trained, lessons, *rest)

    monkeypatch.setattr(Shadow, "train", forgetting_meanwhile)
    assistant.consolidate()
    assert sizes == [2, 1]
    assert [each.learned for each in assistant.versions()] == [1]


def test_the_background_writes_the_queue_and_consolidates(opened):
    assistant = opened(lazy=False, consolidate_every=2)
    assistant.queue(["I like tea.", ("Orla Finch works as a", "glassblower")])
    wait_for(assistant.versions)
    assert [fact.source for fact in assistant.facts()] == ["imported"] * 2


def test_replay_favours_the_novel_and_the_recent():
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(40, 48), dtype=np.uint8)
    codes[:10] = codes[0]
    times = [1e9] * 25 + [0.0] * 15
    drawn = np.bincount(
        [at for _ in range(200) for at in choose_replay(codes, times, 5, rng, ())], minlength=40
    )
    assert 10 * drawn[:10].mean() < drawn[25:].mean() < drawn[10:25].mean() / 1.5


def test_facts_are_replayed_beside_episodes_of_another_width(opened):
    class Narrow:
        name = "narrow"

        def encode(self, texts):
            return np.full((len(texts), 16), 0.25, np.float32)

    assistant = opened(encoder=Narrow())
    assistant.remember("Orla Finch lives in Lima.")
    assistant.teach("Ben Voss works as a", "baker")
    items = consolidation._statements(assistant._memory, "default")
    assert [item.code.shape for item in items] == [(2,), (2,)]


def test_what_was_refused_is_tried_again_and_an_export_names_what_it_lacks(
    opened, tmp_path, caplog
):
    strict = opened(epsilon=100)
    strict.teach("I live in Lima.")
    assert strict.consolidate()[0].version is None
    assistant = opened()
    assert assistant.consolidate()[0].version == 1
    assistant.export(tmp_path / "whole", merged=True)
    assert "lacks" not in caplog.text
    assert len({each.stat().st_mode for each in (tmp_path / "whole").iterdir()}) == 1
    assistant.teach("I like tea.")
    assistant.export(tmp_path / "part")
    assert "lacks 1 of the 2 facts, such as 'I like tea'" in caplog.text
    assert assistant.consolidate("nobody") == []
    assert assistant.memory.users() == ["default"]
