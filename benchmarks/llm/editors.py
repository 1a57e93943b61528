"""The editors that grown neurons are compared with. Each trains only the top third of the model."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.llm.edits import COMPARED_TOKENS
from everlearn.bench.llm.edit_sets import Edit, Row, percent, read_edits
from everlearn.llm.adapters.lessons import Example, example
from everlearn.llm.adapters.shadow import Shadow
from everlearn.llm.adapters.top_blocks import TopBlocks
from everlearn.llm.model.backbone import load_backbone

_MOST_STEPS, _LEARNED = 30, 0.3


class InPrompt:
    """No edit: the right fact is put before each question on its subject."""

    def __init__(self, blocks: TopBlocks) -> None:
        self.blocks = blocks

    def edit(self, sentence: Example) -> None:
        pass

    def gives(self, sentence: Example) -> bool:
        """Whether greedy generation gives the answer, which one pass over both can tell."""
        return self.blocks.evaluate([sentence])[1] == 1

    def _fit(self, weights: Sequence[torch.Tensor], rate: float, sentence: Example) -> None:
        optimiser = torch.optim.Adam(weights, rate)
        for _ in range(_MOST_STEPS):
            losses = self.blocks.losses([sentence])
            if losses.max() < _LEARNED:
                return
            optimiser.zero_grad()
            losses.mean().backward()
            optimiser.step()


class SequentialLora(InPrompt):
    def __init__(self, blocks: TopBlocks) -> None:
        super().__init__(blocks)
        self._weights = Shadow(blocks).weights

    def edit(self, sentence: Example) -> None:
        self.blocks.prepare([sentence])
        self._fit(self._weights, 1e-3, sentence)


class Grace(InPrompt):
    """After Hartvigsen et al. (2023): near a stored key, an FFN's output is a learned value."""

    def __init__(self, blocks: TopBlocks) -> None:
        super().__init__(blocks)
        self._keys, self._values = list[torch.Tensor](), list[torch.Tensor]()
        self._start, self._is_new = 0, False
        blocks.model.get_submodule(
            blocks.linears[len(blocks.linears) // 2][-1]
        ).register_forward_hook(self._replace)

    def edit(self, sentence: Example) -> None:
        self._is_new = True
        self.gives(sentence)
        self._values[-1] = self._values[-1].clone().requires_grad_()
        self._fit(self._values[-1:], 3.0, sentence)
        self._values[-1].requires_grad_(False)

    def gives(self, sentence: Example) -> bool:
        self._start = len(sentence.tokens) - sentence.scored - 1
        return super().gives(sentence)

    def _replace(
        self, _: object, inputs: tuple[torch.Tensor], outputs: torch.Tensor
    ) -> torch.Tensor:
        key = inputs[0][0, self._start].float()
        if self._is_new:
            self._keys.append(key)
            self._values.append(outputs[0, self._start].float())
            self._is_new = False
        if not self._keys:
            return outputs
        distance, nearest = (torch.stack(self._keys) - key).norm(dim=1).min(0)
        if distance > 0.3 * key.norm():
            return outputs
        value = self._values[int(nearest)].to(outputs.dtype).expand_as(outputs[:, self._start :])
        return torch.cat([outputs[:, : self._start], value], 1)


EDITORS = {
    "the fact in the prompt": InPrompt,
    "sequential LoRA": SequentialLora,
    "GRACE-style": Grace,
}


def peer(folder: Path, name: str, split: str, model: str, edits: int, editor: str) -> list[Row]:
    backbone, taught = load_backbone(model, None), read_edits(folder, name, split)[:edits]
    blocks = TopBlocks(backbone)
    fields = {"locality": "locality_prompt", "other relation": "other_relation_prompt"}
    in_prompt = EDITORS[editor] is InPrompt
    before = (
        {}
        if in_prompt
        else {k: _greedy(blocks, [getattr(e, f) for e in taught]) for k, f in fields.items()}
    )
    method, start = EDITORS[editor](blocks), time.perf_counter()
    for each in taught:
        method.edit(example(backbone, each.prompt, f" {each.target}"))
    cost = {"ms an edit": 1000 * (time.perf_counter() - start) / len(taught)}

    def gives(edit: Edit, prompt: str) -> bool:
        context = f"{edit.prompt} {edit.target}.\n" * in_prompt
        return method.gives(example(backbone, context + prompt, f" {edit.target}"))

    scores = {
        "efficacy": percent(gives(each, each.prompt) for each in taught),
        "paraphrase": percent(gives(each, each.paraphrase) for each in taught),
    }
    unchanged = {kind: percent(map(method.gives, answers)) for kind, answers in before.items()}
    return [{"setting": editor, "scored": len(taught)} | scores | unchanged | cost]


@torch.no_grad()
def _greedy(blocks: TopBlocks, prompts: Sequence[str]) -> list[Example]:
    """Each prompt with what the unedited model says next, of those where it says so reliably."""
    texts = [tuple(blocks.backbone.encode(each)) for each in prompts]
    for _ in range(COMPARED_TOKENS):
        blocks.prepare(open_ended := [Example((*each, 0), 1) for each in texts])
        chosen = blocks.logits(blocks.states(open_ended)).argmax(1).tolist()
        texts = [(*each, token) for each, token in zip(texts, chosen, strict=True)]
    blocks.prepare(answers := [Example(each, COMPARED_TOKENS) for each in texts])
    # In bfloat16, rounding alone flips a near tie.
    return [each for each in answers if blocks.evaluate([each])[1] == 1]
