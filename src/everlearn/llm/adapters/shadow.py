"""The shadow: a LoRA adapter that trains on a copy of the model while the other one serves."""

import itertools
import json
import random
from collections.abc import Callable, Mapping, Sequence

import peft
import safetensors.torch
import torch
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from everlearn.llm.adapters import general
from everlearn.llm.adapters.lessons import Example, Lesson
from everlearn.llm.adapters.top_blocks import TopBlocks, batched
from everlearn.llm.adapters.versions import CONFIG, WEIGHTS
from everlearn.llm.model.backbone import Patch

RANK, EPOCHS = 16, 7

_RATE, _WARM_UP, _FEWEST_STEPS = 1.5e-3, 8, 40
_SURE_ENOUGH = 0.4
"""An answer need only be the likeliest. Lowering its loss further costs other text dearly."""
_ANCHORS, _SAMPLE_BATCHES = 2, 4
_DRIFT, _LEAST_HOLD, _MOST_HOLD = 0.015, 6.0, 18.0
"""The hold on general text tightens while it drifts by more than this many nats."""
_STRANGERS = 4
_PREFIX = "base_model.model."


class Shadow:
    """Goes on from the adapter whose files are `start`, or from none."""

    def __init__(
        self, blocks: TopBlocks, start: Mapping[str, bytes] | None = None, seed: int = 0
    ) -> None:
        self.blocks, self._chance = blocks, random.Random(seed)
        targets = [name for block in blocks.linears for name in block]
        transposed = isinstance(blocks.model.get_submodule(targets[0]), Conv1D)
        self._config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=RANK,
            lora_alpha=RANK,
            target_modules=targets,
            fan_in_fan_out=transposed,
        )
        self._adapted = peft.get_peft_model(blocks.model, self._config)
        self._config.base_model_name_or_path = blocks.backbone.name
        self.weights = [each for each in self._adapted.parameters() if each.requires_grad]
        self._unadapted: dict[Example, torch.Tensor] = {}
        generator = torch.Generator().manual_seed(seed)
        for down in filter(torch.any, self.weights):
            down.data.copy_(
                torch.randn(down.shape, generator=generator) / (3 * down.shape[1]) ** 0.5
            )
        if start:
            self.restore(start)

    def train(
        self, lessons: Sequence[Lesson], penalty: Callable[[], torch.Tensor] | None = None
    ) -> None:
        """Learn the answers, while staying close to the base model on text of its own making."""
        examples = [each for lesson in lessons for each in lesson.training]
        batches = [batch for _ in range(EPOCHS) for batch in self._shuffled(examples)]
        while len(batches) < _FEWEST_STEPS:
            batches += self._shuffled(examples)
        seeds = range(
            min(_SAMPLE_BATCHES, max(1, len(batches) * _ANCHORS // general.SAMPLES_AT_ONCE))
        )
        samples = [each for seed in seeds for each in general.samples(self.blocks.backbone, seed)]
        unchanged = [each for lesson in lessons for each in lesson.unchanged]
        self.blocks.prepare([*examples, *samples, *unchanged])
        self._remember_unadapted([*samples, *unchanged])
        optimiser = torch.optim.AdamW(self.weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
        anchors = itertools.cycle(self._chance.sample(samples, len(samples)))
        hold = _LEAST_HOLD
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = _RATE * min(
                (step + 1) / _WARM_UP, 1, 2 - 2 * step / len(batches)
            )
            with self.blocks.step(), torch.enable_grad():
                loss = self.blocks.losses(batch).clamp(min=_SURE_ENOUGH).mean()
                drift = self._drift(list(itertools.islice(anchors, _ANCHORS)))
                loss += hold * drift
                if unchanged and step % _STRANGERS == _STRANGERS - 1:
                    loss += self._drift(self._chance.choices(unchanged, k=_STRANGERS)) / _STRANGERS
                (loss + penalty() if penalty else loss).backward()
                torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
                optimiser.step()
                optimiser.zero_grad()
            hold = min(max(hold * (1.03 if drift > _DRIFT else 0.97), _LEAST_HOLD), _MOST_HOLD)

    @torch.no_grad()
    def retreat(self, start: Sequence[torch.Tensor], share: float) -> None:
        """Give up a share of what was learned since the weights were `start`."""
        for weights, old in zip(self.weights, start, strict=True):
            weights.lerp_(old, share)

    def general_change(self) -> float:
        """How much higher the loss on general text is with the adapter than without, as a share."""
        passages = general.passages(self.blocks.backbone)
        with self._adapted.disable_adapter():
            base = self.blocks.evaluate(passages)[0]
        return self.blocks.evaluate(passages)[0] / base - 1

    def files(self) -> dict[str, bytes]:
        """The adapter, as PEFT would save it."""
        config = self._config.to_dict() | {"inference_mode": True}
        weights = peft.get_peft_model_state_dict(self._adapted, save_embedding_layers=False)
        return {
            CONFIG: json.dumps(config, default=sorted, indent=2).encode(),
            WEIGHTS: safetensors.torch.save(
                {name: each.cpu() for name, each in weights.items()}, {"format": "pt"}
            ),
        }

    def restore(self, files: Mapping[str, bytes]) -> None:
        peft.set_peft_model_state_dict(self._adapted, safetensors.torch.load(files[WEIGHTS]))

    @torch.no_grad()
    def _remember_unadapted(self, examples: Sequence[Example]) -> None:
        with self._adapted.disable_adapter():
            for batch in batched([each for each in examples if each not in self._unadapted]):
                with self.blocks.step():
                    states = self.blocks.states(batch).split([each.scored for each in batch])
                self._unadapted.update(zip(batch, states, strict=True))

    def _drift(self, anchors: Sequence[Example]) -> torch.Tensor:
        """The KL divergence from the base model."""
        wanted = self.blocks.logits(torch.cat([self._unadapted[each] for each in anchors]))
        given = self.blocks.logits(self.blocks.states(anchors))
        return functional.kl_div(
            given.log_softmax(1), wanted.log_softmax(1), log_target=True, reduction="batchmean"
        )

    def _shuffled(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Batches of like length, so that little is padding."""
        batches = list(
            batched(
                sorted(examples, key=lambda each: len(each.tokens) * self._chance.uniform(1, 1.3))
            )
        )
        return self._chance.sample(batches, len(batches))


def as_patch(adapter: Mapping[str, bytes], device: torch.device) -> Patch:
    weights = safetensors.torch.load(adapter[WEIGHTS])
    layers = {name.removeprefix(_PREFIX).rpartition(".lora_")[0] for name in weights}
    return {
        layer: (
            weights[f"{_PREFIX}{layer}.lora_A.weight"].to(device, torch.float32),
            weights[f"{_PREFIX}{layer}.lora_B.weight"].to(device, torch.float32),
        )
        for layer in layers
    }
