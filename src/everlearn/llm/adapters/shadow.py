"""The shadow: a LoRA adapter that trains on a copy of the model while the other one serves."""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack

import peft
import safetensors.torch
import torch
from transformers.pytorch_utils import Conv1D

from everlearn.llm.adapters import general
from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.top_blocks import Example, TopBlocks, batched
from everlearn.llm.adapters.versions import CONFIG, WEIGHTS
from everlearn.llm.model.backbone import Patch
from everlearn.llm.model.structure import matrix

RANK, EPOCHS = 32, 5

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_RATE, _WARM_UP, _FEWEST_STEPS = 4e-3, 4, 50
_SURE_ENOUGH = 0.3
"""An answer need only be the likeliest. Lowering its loss further costs other text dearly."""
_HOLD = 4.0
"""The weight of divergence from the base model, against the loss on the answers."""
_REPLY_TOKENS = 14
_LIKELIEST = 32
"""The base model's odds are kept for this many tokens at each place, and for the rest together."""
_COMMON_DIRECTIONS, _MEASURED_TOKENS = 384, 3000
_PREFIX = "base_model.model."


class Shadow:
    """Adapts the last linear layer of each upper block, going on from `start` if it is given."""

    def __init__(
        self, blocks: TopBlocks, start: Mapping[str, bytes] | None = None, seed: int = 0
    ) -> None:
        self.blocks, self._rng = blocks, random.Random(seed)
        self._generator, device = torch.Generator().manual_seed(seed), blocks.backbone.device
        self._layers = {each[-1]: blocks.model.get_submodule(each[-1]) for each in blocks.linears}
        self._patch = {
            name: (
                torch.zeros(RANK, matrix(layer).shape[1], device=device, requires_grad=True),
                torch.zeros(len(matrix(layer)), RANK, device=device, requires_grad=True),
            )
            for name, layer in self._layers.items()
        }
        self.weights = [each for pair in self._patch.values() for each in pair]
        self._base: dict[Example, tuple[torch.Tensor, torch.Tensor]] = {}
        blocks.patch = self._patch
        for down, _ in self._patch.values():
            noise = torch.randn(down.shape, generator=self._generator)
            down.data.copy_(noise / (3 * down.shape[1]) ** 0.5)
        if start:
            self.restore(start)

    def train(
        self, lessons: Sequence[Lesson], penalty: Callable[[], torch.Tensor] | None = None
    ) -> None:
        """Learn the answers, while neighbours and general text stay as the base model has them."""
        examples = [each for lesson in lessons for each in lesson.training]
        epochs = [self._shuffled(examples) for _ in range(EPOCHS)]
        while sum(map(len, epochs)) < _FEWEST_STEPS:
            epochs.append(self._shuffled(examples))
        batches = [batch for epoch in epochs for batch in epoch]
        self.blocks.prepare(examples)
        drifts = dict.fromkeys(self._anchors(lessons), torch.inf)
        common = self._common_directions(list(drifts))
        downs = [down for down, _ in self._patch.values()]
        for (down, up), directions in zip(self._patch.values(), common, strict=True):
            if not up.any():
                down.data.copy_(_damped(down.data, *directions))
        optimiser = torch.optim.Adam(self.weights, betas=(0.9, 0.98), fused=True)
        anchors = self._most_drifted(drifts)
        for step, batch in enumerate(batches):
            rate = _RATE * min((step + 1) / _WARM_UP, 1, 2 - 2 * step / len(batches))
            optimiser.param_groups[0]["lr"] = rate
            with self.blocks.step(), torch.enable_grad():
                loss = self.blocks.losses(batch).clamp(min=_SURE_ENOUGH).mean()
                (loss + penalty() if penalty else loss).backward()
            with self.blocks.step(), torch.enable_grad():
                drift = self._drift(held := next(anchors))
                (_HOLD * drift.mean()).backward()
                by_example = drift.detach().split([each.scored for each in held])
                drifts.update(zip(held, (float(each.max()) for each in by_example), strict=True))
                self._descend(optimiser, downs, common)

    @torch.no_grad()
    def retreat(self, start: Sequence[torch.Tensor], share: float) -> None:
        """Give up a share of what was learned since the weights were `start`."""
        for weights, old in zip(self.weights, start, strict=True):
            weights.lerp_(old, share)

    def files(self) -> dict[str, bytes]:
        """The adapter, as PEFT would save it."""
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=self.blocks.backbone.name,
            inference_mode=True,
            r=RANK,
            lora_alpha=RANK,
            target_modules=list(self._layers),
            fan_in_fan_out=any(isinstance(each, Conv1D) for each in self._layers.values()),
        )
        weights = {
            f"{_PREFIX}{name}.lora_{side}.weight": each.detach().cpu()
            for name, pair in self._patch.items()
            for side, each in zip("AB", pair, strict=True)
        }
        return {
            CONFIG: json.dumps(config.to_dict(), default=sorted, indent=2).encode(),
            WEIGHTS: safetensors.torch.save(weights, {"format": "pt"}),
        }

    @torch.no_grad()
    def restore(self, files: Mapping[str, bytes]) -> None:
        """Take up the weights of an adapter that `can_continue` accepts."""
        for name, pair in as_patch(files, self.blocks.backbone.device).items():
            for ours, theirs in zip(self._patch[name], pair, strict=True):
                ours.copy_(theirs)

    def _anchors(self, lessons: Sequence[Lesson]) -> list[Example]:
        """The text to hold the model to, once the base model's odds on it are known."""
        blocks = self.blocks
        with blocks.using({}):
            anchors = [
                *general.samples(blocks.backbone, 0),
                *(each for lesson in lessons for each in lesson.unchanged),
                *blocks.continued([p for each in lessons for p in each.asked], _REPLY_TOKENS),
            ]
            for each, rows in blocks.predictions([a for a in anchors if a not in self._base]):
                tokens = rows.topk(_LIKELIEST).indices
                self._base[each] = tokens, _lumped(rows, tokens)
        return anchors

    def _most_drifted(self, drifts: Mapping[Example, float]) -> Iterator[list[Example]]:
        """Batches of anchors without end: each once, and then mostly those that moved furthest."""
        yield from self._shuffled(list(drifts))
        while True:
            ranked = sorted(drifts, key=lambda each: -(drifts[each] + 0.02) * self._rng.random())
            yield from self._shuffled(ranked[: len(ranked) // 3])

    def _drift(self, anchors: Sequence[Example]) -> torch.Tensor:
        """The KL divergence from the base model, at each scored place."""
        tokens, wanted = map(torch.cat, zip(*(self._base[each] for each in anchors), strict=True))
        given = _lumped(self.blocks.logits(anchors).log_softmax(1), tokens)
        return (wanted.exp() * (wanted - given)).sum(1)

    @torch.no_grad()
    def _common_directions(
        self, anchors: Sequence[Example]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each layer, the main directions of its input on the anchors, and how to damp each."""
        seen = {layer: list[torch.Tensor]() for layer in self._layers.values()}
        with ExitStack() as hooks:
            for layer in seen:
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda part, x: seen[part].append(x[0]))
                )
            real = list[torch.Tensor]()
            for batch in self._shuffled(anchors):
                lengths = torch.tensor([[len(each.tokens) - 1] for each in batch])
                real.append((torch.arange(int(lengths.max())) < lengths).flatten())
                with self.blocks.step():
                    self.blocks.logits(batch)
                if sum(int(each.sum()) for each in real) > _MEASURED_TOKENS:
                    break
        found = []
        for parts in seen.values():
            rows = torch.cat([each.flatten(0, -2) for each in parts])[torch.cat(real)].float()
            count = min(_COMMON_DIRECTIONS, min(rows.shape) // 4)
            mixing = torch.randn(len(rows), count, generator=self._generator).to(rows.device)
            with self.blocks.step():  # A randomised SVD (Halko et al., 2011).
                basis = torch.linalg.qr(rows.T @ mixing).Q
                basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
                _, spreads, turn = torch.linalg.svd(rows @ basis, full_matrices=False)
            found.append((basis @ turn.T, 1 - spreads[-1] / spreads.clamp(min=1e-12)))
        return found

    @torch.no_grad()
    def _descend(
        self,
        optimiser: torch.optim.Optimizer,
        downs: Sequence[torch.Tensor],
        common: Sequence[tuple[torch.Tensor, torch.Tensor]],
    ) -> None:
        """A step taken as if each layer's input were whitened, so it reads what is particular."""
        before = [each.clone() for each in downs]
        for down, directions in zip(downs, common, strict=True):
            assert down.grad is not None
            down.grad = _damped(down.grad, *directions)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        for down, old, directions in zip(downs, before, common, strict=True):
            down.copy_(old + _damped(down - old, *directions))

    def _shuffled(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Batches of like length, so that little is padding."""
        ordered = sorted(examples, key=lambda each: len(each.tokens) * self._rng.uniform(1, 1.3))
        batches = list(batched(ordered))
        return self._rng.sample(batches, len(batches))


def _damped(rows: torch.Tensor, directions: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    return rows - (rows @ directions * shares) @ directions.T


def _lumped(log_odds: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """The log probabilities of some tokens in each row, and then of all the others together."""
    named = log_odds.gather(1, tokens)
    rest = (1 - named.exp().sum(1, keepdim=True)).clamp(min=1e-5).log()
    return torch.cat([named, rest], 1)


def can_continue(adapter: Mapping[str, bytes]) -> bool:
    """Whether an adapter has a shadow's shape. Those of the first release have another."""
    return json.loads(adapter[CONFIG])["r"] == RANK


def as_patch(adapter: Mapping[str, bytes], device: torch.device) -> Patch:
    """An adapter's files as the backbone applies them."""
    weights = safetensors.torch.load(adapter[WEIGHTS])
    layers = {name.removeprefix(_PREFIX).rpartition(".lora_")[0] for name in weights}
    return {
        layer: (
            weights[f"{_PREFIX}{layer}.lora_A.weight"].to(device, torch.float32),
            weights[f"{_PREFIX}{layer}.lora_B.weight"].to(device, torch.float32),
        )
        for layer in layers
    }
