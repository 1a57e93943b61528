"""The editors that `FeedForward` is compared with. Each trains only the top third of the model."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from everlearn.bench.llm.edit_sets import Edit, Row, percent, read_edits, spaced
from everlearn.bench.llm.plain import COMPARED_TOKENS
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.model.backbone import load_backbone
from everlearn.llm.model.examples import Example, example
from everlearn.llm.model.structure import matrix

_MOST_STEPS, _LEARNED, _RANK = 30, 0.3, 16


class InPrompt:
    """No edit: the right fact is put before each question on its subject."""

    def __init__(self, trainee: Trainee) -> None:
        blocks = trainee.backbone.structure.linears
        self.trainee, self._layers = trainee, [each[-1] for each in blocks[len(blocks) * 2 // 3 :]]

    def edit(self, sentence: Example) -> None:
        pass

    def gives(self, sentence: Example) -> bool:
        """Whether greedy generation gives the answer, which one pass over both can tell."""
        return self.trainee.evaluate([sentence])[1] == 1

    def _fit(self, weights: Sequence[torch.Tensor], rate: float, sentence: Example) -> None:
        optimiser = torch.optim.Adam(weights, rate)
        for _ in range(_MOST_STEPS):
            losses = self.trainee.losses([sentence])
            if losses.max() < _LEARNED:
                return
            optimiser.zero_grad()
            losses.mean().backward()
            optimiser.step()


class SequentialLora(InPrompt):
    def __init__(self, trainee: Trainee) -> None:
        super().__init__(trainee)
        generator, patch = torch.Generator().manual_seed(0), {}
        for name in self._layers:
            outputs, inputs = matrix(trainee.model.get_submodule(name)).shape
            down = torch.randn(_RANK, inputs, generator=generator) / (3 * inputs) ** 0.5
            patch[name] = down.requires_grad_(), torch.zeros(outputs, _RANK, requires_grad=True)
        trainee.patch = patch

    def edit(self, sentence: Example) -> None:
        self._fit([each for pair in self.trainee.patch.values() for each in pair], 1e-3, sentence)


class Grace(InPrompt):
    """After Hartvigsen et al. (2023): near a stored key, an FFN's output is a learned value."""

    def __init__(self, trainee: Trainee) -> None:
        super().__init__(trainee)
        self._keys, self._values = list[torch.Tensor](), list[torch.Tensor]()
        self._start, self._is_new = 0, False
        layer = trainee.model.get_submodule(self._layers[len(self._layers) // 2])
        layer.register_forward_hook(self._replace)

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


def peer(
    folder: Path, name: str, split: str, model: str, edits: int, sample: int, editor: str
) -> list[Row]:
    backbone, taught = load_backbone(model, None), read_edits(folder, name, split)[:edits]
    trainee, some = Trainee(backbone), spaced(taught, sample)
    fields = {"locality": "locality_prompt", "other relation": "other_relation_prompt"}
    in_prompt = EDITORS[editor] is InPrompt
    before = {
        kind: _greedy(trainee, [getattr(each, field) for each in some])
        for kind, field in fields.items()
        if not in_prompt
    }
    method, start = EDITORS[editor](trainee), time.process_time()
    for each in taught:
        method.edit(example(backbone, each.prompt, f" {each.target}"))
    cost = {"CPU ms an edit": 1000 * (time.process_time() - start) / len(taught)}

    def gives(edit: Edit, prompt: str) -> bool:
        context = f"{edit.prompt} {edit.target}.\n" if in_prompt else ""
        return method.gives(example(backbone, context + prompt, f" {edit.target}"))

    scores = {
        "efficacy": percent(gives(each, each.prompt) for each in some),
        "paraphrase": percent(gives(each, each.paraphrase) for each in some),
    }
    unchanged = {kind: percent(map(method.gives, answers)) for kind, answers in before.items()}
    sizes = {"setting": editor, "edits": len(taught), "scored": len(some)}
    return [sizes | scores | unchanged | cost]


def _greedy(trainee: Trainee, prompts: Sequence[str]) -> list[Example]:
    """Each prompt with what the unedited model says next, of those where it says so reliably."""
    texts = [tuple(trainee.backbone.encode(each)) for each in prompts]
    # In bfloat16, rounding alone flips a near tie.
    return [e for e in trainee.continued(texts, COMPARED_TOKENS) if trainee.evaluate([e])[1] == 1]
