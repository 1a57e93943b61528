"""The shadow: a LoRA adapter that trains on a copy of the model while the other one serves."""

import functools
import json
import random
import re
from collections.abc import Callable, Mapping, Sequence

import peft
import safetensors.torch
import torch
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from everlearn.llm.adapters.detectors import fit_detectors
from everlearn.llm.adapters.keys import Band, Keys, fit_keys
from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.adapters.versions import CONFIG, WEIGHTS
from everlearn.llm.model.backbone import Patch
from everlearn.llm.model.examples import Example
from everlearn.llm.model.structure import matrix

Penalty = Callable[[Patch], torch.Tensor]
"""A cost on what is being added to the adapter."""

# Chosen on a few facts of CounterFact's tuning split, with SmolLM2-135M-Instruct.
_DETECTORS = (Band(0.27, 0.27, 12, 0.3), Band(0.54, 0.54, 8, 0.3))
_LINEAR = Band(0.7, 0.97, 10, 0.05)
_MOMENTUM, _HELD = 0.5, 4
"""The second is how many of its neighbours each lesson brings to a step."""
_FAINTEST = 0.3
"""A value whose gradient is below this share of the usual one takes less than a whole step."""
_SURE_ENOUGH = 0.2
"""An answer need only be the likeliest. Lowering its loss further costs other text dearly."""
_HOLD = 1.0
"""The weight of divergence from the base model, against the loss on the answers."""
_LIKELIEST = 32
"""The base model's odds are kept for this many tokens at each place, and for the rest together."""
_PREFIX = "base_model.model."


class Shadow:
    """Adds to an adapter, `start` at first. What it adds has fitted keys and trained values."""

    def __init__(self, trainee: Trainee, start: Patch | None = None, seed: int = 0) -> None:
        self.trainee, self._rng = trainee, random.Random(seed)
        self._base: dict[Example, tuple[torch.Tensor, torch.Tensor]] = {}
        trainee.patch = start or {}
        self._settled, self._values = trainee.patch, list[Patch]()

    def train(
        self, new: Sequence[Lesson], replayed: Sequence[Lesson], penalty: Penalty | None = None
    ) -> None:
        """Learn the answers, while the neighbours stay as the base model has them."""
        trainee, start = self.trainee, self.trainee.patch
        self._settled, self._values = start, []
        cued, rest = ([each for each in new if each.has_cue == kind] for kind in (True, False))
        if cued:
            own = [each.training[0][0] for each in cued]
            before, fellows = trainee.evaluate(own)[0], [e for e in replayed if e.has_cue]
            for band in _DETECTORS:
                keys = fit_detectors(trainee, band, cued)
                self._train_values(keys, band, [*cued, *fellows], penalty)
            # A model whose attention fetches nothing from a name can still learn the other way.
            if trainee.evaluate(own)[0] > max(before / 2, 1):
                trainee.patch, self._settled, self._values, rest = start, start, [], list(new)
        if rest:
            keys = fit_keys(trainee, _LINEAR, rest, replayed)
            self._train_values(keys, _LINEAR, [*rest, *replayed], penalty)

    def retreat(self, share: float) -> None:
        """Give up a share of what the last training learned."""
        for values in self._values:
            for _, up in values.values():
                up.mul_(1 - share)
        self.trainee.patch = functools.reduce(joined, self._values, self._settled)

    def files(self) -> dict[str, bytes]:
        """The adapter, as PEFT would save it."""
        trainee, weights, ranks = self.trainee, {}, {}
        for name, (down, up) in trainee.patch.items():
            ranks[re.escape(name)] = len(down)
            for side, each in (("A", down), ("B", up)):
                weights[f"{_PREFIX}{name}.lora_{side}.weight"] = each.cpu().contiguous()
        layers = map(trainee.model.get_submodule, trainee.patch)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=trainee.backbone.name,
            inference_mode=True,
            r=max(ranks.values()),
            lora_alpha=max(ranks.values()),
            rank_pattern=ranks,
            alpha_pattern=ranks,
            target_modules=list(trainee.patch),
            fan_in_fan_out=any(isinstance(each, Conv1D) for each in layers),
        )
        return {
            CONFIG: json.dumps(config.to_dict(), default=sorted, indent=2).encode(),
            WEIGHTS: safetensors.torch.save(weights, {"format": "pt"}),
        }

    def _train_values(
        self,
        keys: Mapping[str, Keys],
        band: Band,
        lessons: Sequence[Lesson],
        penalty: Penalty | None,
    ) -> None:
        """Each step takes in every lesson, and moves each value by about the same length."""
        trainee, start, added, usual = (
            self.trainee,
            self.trainee.patch,
            {},
            dict[str, torch.Tensor](),
        )
        for name, each in keys.items():
            start, self._settled = joined(start, each.fixed), joined(self._settled, each.fixed)
            width = len(matrix(trainee.model.get_submodule(name)))
            added[name] = each.rows, each.rows.new_zeros(width, len(each.rows), requires_grad=True)
        kinds = [kind for each in lessons for kind in each.training]
        shown = [self._dealt(kind, 1, band.steps) for kind in kinds]
        held = [self._dealt(each.unchanged, _HELD, band.steps) for each in lessons]
        self._note_base(
            [e for hands in held for hand in hands for e in hand if e not in self._base]
        )
        for step in range(band.steps):
            taught = {each for hands in shown for each in hands[step]}
            for batch in trainee.batches([*taught, *(e for hands in held for e in hands[step])]):
                with trainee.step(), torch.enable_grad(), trainee.using(joined(start, added)):
                    self._loss(batch, taught).backward()
            if penalty:
                with trainee.step(), torch.enable_grad():
                    (len(lessons) * penalty(added)).backward()
            for name, (_, up) in added.items():
                assert up.grad is not None
                lengths = up.grad.norm(dim=0)
                floor = usual.setdefault(name, _FAINTEST * lengths.mean() + 1e-12)
                rate = keys[name].step * min(1, 2 - 2 * step / band.steps)
                up.data -= rate * up.grad / lengths.clamp(min=floor)
                up.grad *= _MOMENTUM
        self._values.append({name: (down, up.detach()) for name, (down, up) in added.items()})
        trainee.patch = joined(start, self._values[-1])

    def _dealt(self, examples: Sequence[Example], count: int, steps: int) -> list[list[Example]]:
        """Some examples for each step, so that all come up about equally often."""
        deck, count = list[Example](), min(count, len(examples))
        while len(deck) < steps * count:
            deck += self._rng.sample(examples, len(examples))
        return [deck[step * count : (step + 1) * count] for step in range(steps)]

    def _note_base(self, neighbours: Sequence[Example]) -> None:
        with self.trainee.using({}):
            for each, rows in self.trainee.predictions(neighbours):
                tokens = rows.topk(_LIKELIEST).indices
                self._base[each] = tokens, _lumped(rows, tokens)

    def _loss(self, batch: Sequence[Example], taught: set[Example]) -> torch.Tensor:
        """Cross-entropy on what is taught, and on the rest KL divergence from the base model."""
        rows, losses = self.trainee.logits(batch).log_softmax(1), []
        for each, own in zip(batch, rows.split([each.scored for each in batch]), strict=True):
            if each in taught:
                surprise = functional.nll_loss(own, self.trainee.answers([each]), reduction="none")
                losses.append(surprise.clamp(min=_SURE_ENOUGH).sum() / each.scored**0.5)
            else:
                tokens, wanted = self._base[each]
                drift = (wanted.exp() * (wanted - _lumped(own, tokens))).sum()
                losses.append(_HOLD * drift / each.scored**0.5)
        return torch.stack(losses).sum()


def _lumped(log_odds: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """The log probabilities of some tokens in each row, and then of all the others together."""
    named = log_odds.gather(1, tokens)
    rest = (1 - named.exp().sum(1, keepdim=True)).clamp(min=1e-5).log()
    return torch.cat([named, rest], 1)


def joined(first: Patch, second: Patch) -> Patch:
    """The sum of two patches."""
    both = {
        name: (torch.cat([down, second[name][0]]), torch.cat([up, second[name][1]], 1))
        for name, (down, up) in first.items()
        if name in second
    }
    return {**first, **second, **both}


def as_patch(adapter: Mapping[str, bytes], device: torch.device) -> Patch:
    """An adapter's files as the backbone applies them."""
    weights = safetensors.torch.load(adapter[WEIGHTS])
    layers = {name.removeprefix(_PREFIX).rpartition(".lora_")[0] for name in weights}
    return {
        layer: (
            weights[f"{_PREFIX}{layer}.lora_A.weight"].to(device, torch.float32),
            weights[f"{_PREFIX}{layer}.lora_B.weight"].to(device, torch.float32),
        )
        for layer in sorted(layers)
    }
