"""Training sees what each family of models really computes."""

import pytest
import torch

from everlearn import EverlearnError
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import example, exchange
from everlearn.llm.model.template import Template


@pytest.mark.parametrize(
    "family", ["granite", "cohere", "gemma2", "gemma4_text", "falcon", "bloom"]
)
def test_a_family_is_trained_on_its_own_logits(opened, tiny_model, family):
    assistant = opened(tiny_model(family))
    backbone = assistant._engine().backbone
    batch = [example(backbone, f"Orla Finch {each}", " Lima") for each in ("lives in", "left")]
    wanted = torch.cat([backbone.forward(each.given, last=each.scored)[0] for each in batch])
    with torch.no_grad():
        assert (Trainee(backbone).logits(batch) - wanted).norm() < 0.1 * wanted.norm()
    assistant.teach("Orla Finch lives in Lima.")
    (result,) = assistant.consolidate()
    assert result.loss_after < result.loss_before


def test_a_model_with_no_feed_forward_layers_is_refused_by_name(opened, tiny_model):
    assistant = opened(tiny_model("mamba"))
    assistant.remember("Orla Finch lives in Lima.")
    with pytest.raises(EverlearnError, match="cannot use a mamba model"):
        assistant.consolidate()


def test_a_chat_lesson_has_one_start_token_and_no_open_thought(tiny_models):
    backbone = Backbone(tiny_models["llama"], "cpu")
    tokenizer = backbone.tokenizer
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "[assistant]\n", "[assistant]\n<think>\n"
    )
    backbone.template = Template(tokenizer)
    lesson = exchange(backbone, "Where does Orla live?", "Lima.")
    assert lesson.tokens.count(tokenizer.bos_token_id) == 1
    assert backbone.decode(lesson.tokens[: -lesson.scored]).rstrip().endswith("</think>")
