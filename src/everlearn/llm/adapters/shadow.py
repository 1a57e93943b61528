"""The shadow: a copy of the model whose LoRA adapter trains while the other one serves."""

import functools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import peft
import safetensors.torch
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers.pytorch_utils import Conv1D

from everlearn.llm.adapters.lessons import Example, Lesson
from everlearn.llm.adapters.versions import CONFIG, WEIGHTS
from everlearn.llm.model.backbone import Backbone, Patch

RANK, EPOCHS = 16, 8

_TRAINED_SHARE = 1 / 3
_RATE, _FEWEST_STEPS, _BATCH, _BATCH_TOKENS = 2e-3, 40, 16, 512
_SAMPLES, _SAMPLE_TOKENS, _ANCHORED, _ANCHOR_WEIGHT = 64, 32, 64, 2.0
_OPENINGS = "The In A It When He She They We This For def If After On".split()
_PREFIX = "base_model.model."


class Shadow:
    """Only the top blocks learn, so what the others make of each example is computed once.

    Args:
        start: the files of an adapter to go on from.
        check: called between steps. It may raise to stop the training.
    """

    def __init__(
        self,
        backbone: Backbone,
        start: Mapping[str, bytes] | None = None,
        check: Callable[[], object] = lambda: None,
        seed: int = 0,
    ) -> None:
        self._backbone, self._check, self._chance = backbone, check, random.Random(seed)
        structure, self._device = backbone.structure, backbone.device
        self._model = _trainable_copy(backbone)
        frozen = len(structure.blocks) - math.ceil(len(structure.blocks) * _TRAINED_SHARE)
        self._lower = [self._model.get_submodule(name) for name in structure.blocks[:frozen]]
        self._boundary = self._model.get_submodule(structure.blocks[frozen])
        targets = [name for block in structure.linears[frozen:] for name in block]
        transposed = isinstance(self._model.get_submodule(targets[0]), Conv1D)
        self._config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=RANK, lora_alpha=RANK, target_modules=targets, fan_in_fan_out=transposed
        )
        self._adapted = peft.get_peft_model(self._model, self._config)
        self._config.base_model_name_or_path = backbone.name
        self.weights = [each for each in self._adapted.parameters() if each.requires_grad]
        generator = torch.Generator().manual_seed(seed)
        for down in filter(torch.any, self.weights):
            down.data.copy_(torch.randn(down.shape, generator=generator) / (3 * down.shape[1]) ** 0.5)
        if start:
            peft.set_peft_model_state_dict(self._adapted, safetensors.torch.load(start[WEIGHTS]))
        self._below: dict[Example, torch.Tensor] = {}
        self._unadapted: dict[Example, torch.Tensor] = {}

    def train(
        self,
        lessons: Sequence[Lesson],
        epochs: int = EPOCHS,
        penalty: Callable[[], torch.Tensor] | None = None,
    ) -> None:
        """Learn the answers, while staying close to the base model on text of its own making."""
        examples = [each for lesson in lessons for each in lesson.training]
        unchanged = [each for lesson in lessons for each in lesson.unchanged]
        samples = _samples(self._backbone)
        self._prepare([*examples, *samples, *unchanged])
        self._remember_unadapted([*samples, *unchanged])
        batches = list[list[Example]]()
        while epochs > 0 or len(batches) < _FEWEST_STEPS:
            batches += self._shuffled(examples)
            epochs -= 1
        optimiser = torch.optim.AdamW(self.weights, _RATE, betas=(0.9, 0.98), weight_decay=0, fused=True)
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 8, 1, 2 * (1 - step / len(batches)))
            anchors = self._chance.sample(samples, _ANCHORED // _SAMPLE_TOKENS)
            if unchanged and step % 2:
                anchors = self._chance.choices(unchanged, k=_BATCH // 4)
            with self._step(), torch.enable_grad():
                loss = self.losses(batch).mean() + _ANCHOR_WEIGHT * self._drift(anchors)
                (loss + penalty() if penalty else loss).backward()
                torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
                optimiser.step()
                optimiser.zero_grad()

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> tuple[float, float]:
        """The mean loss of an answer's token, and the share of answers that greedy decoding gives."""
        self._prepare(examples)
        losses, right = [], list[bool]()
        for batch in _batched(sorted(examples, key=lambda each: len(each.tokens))):
            with self._step():
                logits, wanted = self._logits(self._states(batch)), self._answers(batch)
            losses.append(functional.cross_entropy(logits, wanted, reduction="none"))
            hits = (logits.argmax(1) == wanted).split([each.scored for each in batch])
            right += [bool(each.all()) for each in hits]
        return float(torch.cat(losses).mean()), sum(right) / len(right)

    def general_change(self) -> float:
        """How much higher the loss on general text is with the adapter than without, as a share."""
        text = files(__package__).joinpath("general.txt").read_text(encoding="utf-8")
        passages = (self._backbone.encode(line.replace("\\n", "\n")) for line in text.splitlines())
        limit = self._backbone.context_length
        examples = [Example(tuple(tokens[:limit]), len(tokens[:limit]) - 1) for tokens in passages]
        with self._adapted.disable_adapter():
            base = self.evaluate(examples)[0]
        return self.evaluate(examples)[0] / base - 1

    def losses(self, batch: Sequence[Example]) -> torch.Tensor:
        """For each token of each answer."""
        logits = self._logits(self._states(batch))
        return functional.cross_entropy(logits, self._answers(batch), reduction="none")

    def files(self) -> dict[str, bytes]:
        """The adapter, as PEFT would save it."""
        config = self._config.to_dict() | {"inference_mode": True}
        weights = peft.get_peft_model_state_dict(self._adapted, save_embedding_layers=False)
        return {
            CONFIG: json.dumps(config, default=sorted, indent=2).encode(),
            WEIGHTS: safetensors.torch.save({name: each.cpu() for name, each in weights.items()}, {"format": "pt"}),
        }

    @contextmanager
    def _step(self) -> Iterator[None]:
        self._check()
        with self._backbone.floor.background():
            yield

    @torch.no_grad()
    def _prepare(self, examples: Sequence[Example]) -> None:
        new = sorted({*examples} - self._below.keys(), key=lambda each: (len(each.tokens), each.tokens))
        for batch in _batched(new):
            seen: list[torch.Tensor] = []
            hook = self._boundary.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.append(inputs[0]))
            try:
                with self._step():
                    self._run(batch)
            finally:
                hook.remove()
            for each, rows in zip(batch, seen[0], strict=True):
                self._below[each] = rows[: len(each.tokens) - 1].clone()

    @torch.no_grad()
    def _remember_unadapted(self, examples: Sequence[Example]) -> None:
        with self._adapted.disable_adapter():
            for batch in _batched([each for each in examples if each not in self._unadapted]):
                with self._step():
                    states = self._states(batch).split([each.scored for each in batch])
                self._unadapted.update(zip(batch, states, strict=True))

    def _states(self, batch: Sequence[Example]) -> torch.Tensor:
        """The last hidden state before each token of each answer."""
        below = pad_sequence([self._below[each] for each in batch], batch_first=True)
        for block in self._lower:
            block.forward = lambda *_, **__: below
        try:
            states = self._run(batch)
        finally:
            for block in self._lower:
                del block.forward
        ends = (len(each.tokens) - 1 for each in batch)
        return torch.cat([rows[end - each.scored : end] for rows, each, end in zip(states, batch, ends, strict=True)])

    def _run(self, batch: Sequence[Example]) -> torch.Tensor:
        # Padding goes last, where causal attention never looks.
        tokens = pad_sequence([torch.tensor(each.tokens[:-1]) for each in batch], batch_first=True)
        return self._model.base_model(tokens.to(self._device), use_cache=False).last_hidden_state

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        return self._model.get_output_embeddings()(states).float()

    def _answers(self, batch: Sequence[Example]) -> torch.Tensor:
        return torch.tensor([token for each in batch for token in each.tokens[-each.scored :]], device=self._device)

    def _drift(self, anchors: Sequence[Example]) -> torch.Tensor:
        wanted = self._logits(torch.cat([self._unadapted[each] for each in anchors])).log_softmax(1)
        given = self._logits(self._states(anchors)).log_softmax(1)
        return functional.kl_div(given, wanted, log_target=True, reduction="batchmean")

    def _shuffled(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Batches of like length, so that little is padding."""
        batches = list(_batched(sorted(examples, key=lambda each: len(each.tokens) * self._chance.uniform(1, 1.3))))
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


def _batched(examples: Sequence[Example]) -> Iterator[list[Example]]:
    batch = list[Example]()
    for each in examples:
        if batch and (len(batch) == _BATCH or len(batch) * len(each.tokens) > _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(each)
    if batch:
        yield batch


def _trainable_copy(backbone: Backbone) -> Any:
    """In bfloat16 where the processor multiplies that natively, which is several times as fast."""
    is_native = backbone.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return backbone.plain_copy(torch.bfloat16 if is_native else None)


@functools.lru_cache(maxsize=1)
@torch.no_grad()
def _samples(backbone: Backbone) -> list[Example]:
    """Text that the base model writes by itself: a stand-in for what it was trained on."""
    model, generator = _trainable_copy(backbone), torch.Generator(backbone.device).manual_seed(0)
    firsts = [backbone.encode(_OPENINGS[at % len(_OPENINGS)])[:1] for at in range(_SAMPLES)]
    tokens, cache = torch.tensor(firsts, device=backbone.device), None
    for _ in range(_SAMPLE_TOKENS):
        with backbone.floor.background():
            output = model(tokens[:, -1:], cache=cache, use_cache=True)
            chances, likely = output.logits[:, -1].float().softmax(1).topk(min(100, len(backbone.head)))
        chosen = likely.gather(1, torch.multinomial(chances, 1, generator=generator))
        tokens, cache = torch.cat([tokens, chosen], 1), output.cache
    return [Example(tuple(row), _SAMPLE_TOKENS) for row in tokens.tolist()]
