"""A fact's lesson, and the neurons that it hangs on."""

import pytest
import torch

from everlearn.llm.adapters.cues import mentions
from everlearn.llm.adapters.detectors import fit_detectors
from everlearn.llm.adapters.guard import Guard
from everlearn.llm.adapters.keys import Band
from everlearn.llm.adapters.restating import lessons_for
from everlearn.llm.adapters.shadow import joined
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.gate import gate_for
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import example
from everlearn.llm.model.template import Template
from everlearn.llm.settings import ENCODER
from everlearn.memory.english.statements import Statement

LAST_BLOCK = Band(0.5, 0.5, 1, 1.0)


def born(subject, town):
    return Statement(subject, f"{subject} was born in", town)


def lessons(backbone, *statements):
    return lessons_for(backbone, gate_for(ENCODER, None), statements)


def with_detector(trainee, statement):
    """Adds a detector of the subject, and gives its response to the end of a text."""
    (lesson,) = lessons(trainee.backbone, statement)
    ((layer, keys),) = fit_detectors(trainee, LAST_BLOCK, lesson.cues[:1]).items()
    trainee.patch = joined(trainee.patch, keys.fixed)

    def response(text):
        ((_, (rows,)),) = trainee.watch([layer], [tuple(trainee.backbone.encode(text))])
        return float(rows[-1].float() @ keys.rows[0])

    return response


@pytest.mark.parametrize("family", ["qwen3", "phi3", "bloom"])
def test_a_detector_fires_on_its_name_alone_and_outlasts_a_later_round(
    tiny_model, untrained, family
):
    backbone = Backbone(tiny_model(family), "cpu")
    # A trained model's states share a direction, which a key uses for its threshold.
    backbone.model.get_input_embeddings().weight[:, 1] = 3
    trainee = Trainee(backbone)
    first = with_detector(trainee, born("Orla Finch", "Lima"))
    second = with_detector(trainee, born("Ben Voss", "Oslo"))
    assert min(first("Orla Finch"), second("Ben Voss")) > 0.5
    strays = [first("Ben Voss"), first("Orla"), second("Orla Finch"), second("Once upon a time")]
    assert max(map(abs, strays)) < 0.05


def test_a_name_is_found_at_each_mention_and_not_inside_a_word(tiny_models):
    backbone = Backbone(tiny_models["gpt2"], "cpu")
    text = tuple(backbone.encode("Ask Ann if Annette or Joann saw ann"))
    found = map(backbone.decode, mentions(backbone, [text], "Ann"))
    assert list(found) == ["Ask Ann", "Ask Ann if Annette or Joann saw ann"]


def test_a_fact_is_checked_and_reversed_unless_another_has_its_answer(tiny_models, untrained):
    backbone = Backbone(tiny_models["gpt2"], "cpu")

    def replies(lesson):
        turns = lesson.training[-1]
        return {backbone.decode(e.tokens[-e.scored :]).removesuffix("</s>").strip() for e in turns}

    (alone,) = lessons(backbone, born("Orla Finch", "Lima"))
    assert replies(alone) == {"Yes", "No", "Orla Finch."}
    shared, _ = lessons(backbone, born("Orla Finch", "Lima"), born("Ben Voss", "Lima"))
    assert replies(shared) == {"Yes", "No"}


@pytest.mark.parametrize("family", ["granite", "gemma2", "gemma4_text", "falcon", "bloom"])
@torch.no_grad()
def test_starting_above_the_lower_blocks_changes_no_logit(tiny_model, family):
    trainee = Trainee(Backbone(tiny_model(family), "cpu"))
    batch = [example(trainee.backbone, f"Orla Finch {e}", " Lima") for e in ("lives in", "left")]
    whole, calls = trainee.logits(batch), []
    layer = trainee.model.get_submodule(trainee.backbone.structure.linears[0][0])
    with trainee.above(len(trainee.backbone.structure.blocks) - 1, batch):
        with layer.register_forward_hook(lambda *_: calls.append(1)):
            assert (trainee.logits(batch) - whole).norm() < 0.02 * whole.norm()
        assert bool(calls) == (family == "gemma4_text")  # Its blocks share keys and values.
    assert torch.equal(trainee.logits(batch), whole)


def test_the_guard_sees_an_adapter_that_changes_its_neighbours(tiny_models, untrained):
    trainee = Trainee(Backbone(tiny_models["llama"], "cpu"))
    guard = Guard(trainee, lessons(trainee.backbone, born("Orla Finch", "Lima")))
    assert (guard.harm().neighbours_changed, guard.harm().spilt) == (0, 0)
    generator = torch.Generator().manual_seed(0)
    pair = torch.randn(8, 128, generator=generator), torch.randn(64, 8, generator=generator)
    trainee.patch = {trainee.backbone.structure.linears[-1][-1]: pair}
    assert guard.harm().neighbours_changed > 0.9


def test_a_fact_about_the_user_hangs_on_no_word_of_the_template_or_of_others(
    tiny_models, untrained
):
    backbone = Backbone(tiny_models["llama"], "cpu")
    backbone.tokenizer.chat_template = "You are a dog.\n" + backbone.tokenizer.chat_template
    backbone.template = Template(backbone.tokenizer)
    (lesson,) = lessons(backbone, Statement("I", "My dog is called", "Pickle"))
    wanted, unwanted = (
        {backbone.decode(text).removeprefix("<s>").strip() for text in side}
        for side in (lesson.cues[0].wanted, lesson.cues[0].unwanted)
    )
    assert "I have a dog" in wanted
    assert "You are a dog" not in wanted
    assert "Her dog" in unwanted
    assert any(each.startswith("My ") and "dog" not in each for each in unwanted)
