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
from everlearn.llm.adapters.stepping import Stepper
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.adapters.versions import CONFIG, WEIGHTS
from everlearn.llm.model.backbone import Patch
from everlearn.llm.model.examples import Example
from everlearn.llm.model.reader import Tokens
from everlearn.llm.model.structure import matrix

Penalty = Callable[[Patch], torch.Tensor]
"""A cost on what is being added to the adapter."""

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_DETECTORS = Band(0.64, 0.64, 32, 0.25)
_LINEAR = Band(0.7, 0.97, 10, 0.05)
_HELD, _CONTINUED, _CONTINUED_FAR = 3, 3, 14
"""How many neighbours a lesson brings to a step, and the tokens held of one and of an opening."""
_SURE_ENOUGH = 0.2
"""An answer need only be the likeliest. Lowering its loss further costs other text dearly."""
_HOLD = 2.0
"""The weight of divergence from the base model, against the loss on a rewording."""
_LIKELIEST = 32
"""The base model's odds are kept for this many tokens at each place, and for the rest together."""
_PREFIX = "base_model.model."


class Shadow:
    """Adds to an adapter, `start` at first. What it adds has fitted keys and trained values."""

    def __init__(self, trainee: Trainee, start: Patch | None = None, seed: int = 0) -> None:
        self.trainee, self._rng = trainee, random.Random(seed)
        self._base: dict[Example, tuple[torch.Tensor, torch.Tensor]] = {}
        self._loosely_held = set[Example]()
        trainee.patch = start or {}
        self._settled, self._values = trainee.patch, list[Patch]()

    def train(
        self, new: Sequence[Lesson], replayed: Sequence[Lesson], penalty: Penalty | None = None
    ) -> None:
        """Learn the answers, while the neighbours stay as the base model has them."""
        trainee, start = self.trainee, self.trainee.patch
        self._settled, self._values = start, []
        cued, rest = ([each for each in new if bool(each.cues) == kind] for kind in (True, False))
        if cued:
            own, cues = [each.training[0][0] for each in cued], [c for e in cued for c in e.cues]
            taught = {cue.key for cue in cues}
            # A detector's value reaches only the lessons that share its key.
            fellows = [each for each in replayed if any(cue.key in taught for cue in each.cues)]
            keys = fit_detectors(trainee, _DETECTORS, cues)
            self._train_values(keys, _DETECTORS, [*cued, *fellows], penalty)
            # A model whose attention fetches nothing from a name can still learn the other way.
            loss, answered = trainee.evaluate(own)
            if loss > 1 and answered < 0.5:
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
        """Each step takes in every lesson."""
        trainee, start, added = self.trainee, self.trainee.patch, {}
        for name, each in keys.items():
            start, self._settled = joined(start, each.fixed), joined(self._settled, each.fixed)
            width = len(matrix(trainee.model.get_submodule(name)))
            added[name] = each.rows, each.rows.new_zeros(width, len(each.rows), requires_grad=True)
        steppers = [Stepper(up, keys[name].step, band.steps) for name, (_, up) in added.items()]
        steps = self._planned(lessons, band.steps)
        examples = sorted({each for step in steps for each in step})
        blocks = enumerate(trainee.backbone.structure.linears)
        lowest = next(at for at, names in blocks if {*start, *added} & {*names})
        with trainee.above(lowest, examples):
            self._note_base([each for step in steps for each, weight in step.items() if not weight])
            for weights in steps:
                for batch in trainee.batches(list(weights)):
                    with trainee.step(), torch.enable_grad(), trainee.using(joined(start, added)):
                        self._loss(batch, weights).backward()
                if penalty:
                    with trainee.step(), torch.enable_grad():
                        (len(lessons) * penalty(added)).backward()
                for stepper in steppers:
                    with trainee.step():
                        stepper.step()
        self._values.append({name: (down, up.detach()) for name, (down, up) in added.items()})
        trainee.patch = joined(start, self._values[-1])

    def _planned(self, lessons: Sequence[Lesson], count: int) -> list[dict[Example, float]]:
        """For each step, its examples and their weights. Those of weight 0 are held unchanged."""
        near = self._continued([e for each in lessons for e in each.neighbours], _CONTINUED)
        far = self._continued([e for each in lessons for e in each.openings], _CONTINUED_FAR)
        self._loosely_held = {*far.values()}
        steps = [dict[Example, float]() for _ in range(count)]

        def deal(examples: Sequence[Example], weight: float, at_once: int = 1) -> None:
            deck, at_once = list[Example](), min(at_once, len(examples))
            while len(deck) < count * at_once:
                deck += self._rng.sample(examples, len(examples))
            for at, each in enumerate(deck[: count * at_once]):
                step = steps[at // at_once]
                step[each] = max(step.get(each, 0), weight)

        for lesson in lessons:
            deal([near[each] for each in lesson.neighbours], 0, _HELD)
            deal([far[each] for each in lesson.openings], 0)
            deal(lesson.unchanged, 0)
            for kind, weight in zip(lesson.training, lesson.weights, strict=False):
                deal(kind, weight)
        return steps

    def _continued(self, prompts: Sequence[Tokens], count: int) -> dict[Tokens, Example]:
        with self.trainee.using({}):
            return dict(zip(prompts, self.trainee.continued(prompts, count), strict=True))

    def _note_base(self, neighbours: Sequence[Example]) -> None:
        with self.trainee.using({}):
            for each, rows in self.trainee.predictions(neighbours):
                tokens = rows.topk(_LIKELIEST).indices
                self._base[each] = tokens, _lumped(rows, tokens)

    def _loss(self, batch: Sequence[Example], weights: Mapping[Example, float]) -> torch.Tensor:
        """Cross-entropy on what is taught, and on the rest KL divergence from the base model."""
        rows, losses = self.trainee.logits(batch).log_softmax(1), []
        for each, own in zip(batch, rows.split([each.scored for each in batch]), strict=True):
            if weight := weights[each]:
                surprise = functional.nll_loss(own, self.trainee.answers([each]), reduction="none")
                losses.append(weight * surprise.clamp(min=_SURE_ENOUGH).sum())
            else:
                tokens, wanted = self._base[each]
                drifts = (wanted.exp() * (wanted - _lumped(own, tokens))).sum(1)
                if each in self._loosely_held:  # By how sure the base model was of its choice.
                    drifts = drifts * wanted[:, 0].exp().square()
                losses.append(_HOLD * drifts.sum())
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
