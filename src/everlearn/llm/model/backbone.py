"""`Backbone`: a frozen model, to which each call may add a user's patches and neurons."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import xxhash
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging as transformers_logging

from everlearn.core.errors import EverlearnError
from everlearn.kernels.fast_linear import PackedLinear, can_pack
from everlearn.llm.model.circuit import Layout, Run
from everlearn.llm.model.floor import Floor
from everlearn.llm.model.structure import find_structure, matrix
from everlearn.llm.model.template import Template

Patch = Mapping[str, tuple[torch.Tensor, torch.Tensor]]
"""For some linear layers, `(A, B)`: the layer's weight is taken to be `W + B @ A`."""

_MOST_PACKED_WEIGHTS = 1_000_000_000
"""Packing doubles a model's memory, which only a small one can afford."""


class _Call(threading.local):
    patches: Sequence[Patch] = ()
    firing: torch.Tensor | None = None
    run: Run | None = None
    watching: tuple[str, list[torch.Tensor]] | None = None


class Backbone:
    """The weights never change, so any number of threads and users can share them."""

    def __init__(self, name: str, device: str) -> None:
        self.name, self.floor, self._call = name, Floor(), _Call()
        self.model, self.tokenizer = _load(name, device)
        self.structure = find_structure(self.model)
        self.template = Template(self.tokenizer)
        self.device, self._plain = self.model.device, _sharing_weights(self.model)
        self.head: torch.Tensor = self.model.get_output_embeddings().weight
        self.final_norm = self.model.get_submodule(self.structure.final_norm)
        self.final_norm.register_forward_pre_hook(self._fire)
        config = self.model.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", None) or 2048
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        small = self.model.num_parameters() <= _MOST_PACKED_WEIGHTS
        for layer_name, layer in self.model.named_modules():
            if isinstance(layer, nn.Linear | Conv1D):
                inner = layer.forward
                # A subclass may compute something of its own.
                if small and type(layer) in (nn.Linear, Conv1D) and can_pack(layer.weight):
                    inner = PackedLinear(matrix(layer).contiguous(), layer.bias).forward
                layer.forward = functools.partial(self._linear, layer_name, inner)  # type: ignore[method-assign]

    @functools.cached_property
    def fingerprint(self) -> str:
        """The same for the same weights, whatever they are called and wherever they run."""
        digest = xxhash.xxh3_128()
        for weights in self._plain.parameters():
            sample = weights.flatten()[:: max(1, weights.numel() // 256)]
            digest.update(sample.float().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    @functools.cached_property
    def layout(self) -> Layout:
        """Where `FeedForward`'s neurons go. It raises for a model that has no place for them."""
        layout = Layout.of(self._plain, self.structure)
        block = self.model.get_submodule(self.structure.blocks[layout.depth])
        block.register_forward_pre_hook(self._notice)
        return layout

    def read_out(self, streams: torch.Tensor) -> torch.Tensor:
        """The output layer's response to some residual streams."""
        head = self.model.get_output_embeddings()
        return head(self.final_norm(streams.to(self.head.dtype))).float()

    def plain_copy(self, dtype: torch.dtype | None = None) -> Any:
        """An ordinary transformers model. Unless `dtype` differs, it shares these weights."""
        return _sharing_weights(self._plain, dtype)

    def encode(self, text: str, *, start: bool = True) -> list[int]:
        """`start` adds what the model expects at the start of a text, such as a BOS token."""
        return self.tokenizer(text, add_special_tokens=start, verbose=False).input_ids

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens, with its spaces left as they are."""
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def continuation(self, prompt: str, text: str) -> list[int]:
        """The tokens of `text` as they are after `prompt`, where a space may join the next word."""
        known = self.encode(prompt)
        both = self.tokenizer(prompt + text, split_special_tokens=True, verbose=False).input_ids
        if both[: len(known)] == known:
            return both[len(known) :]
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids

    @torch.inference_mode()
    def forward(
        self,
        tokens: Sequence[int],
        *,
        last: int = 1,
        patches: Sequence[Patch] = (),
        firing: torch.Tensor | None = None,
        run: Run | None = None,
        cache: Any = None,
    ) -> tuple[torch.Tensor, Any]:
        """The logits at the last positions, and the cache to go on from.

        `firing` has a row for each of the last positions. It is added to the residual stream
        before the final norm, in units of that stream's length. `run` must have seen the same
        tokens as `cache`.
        """
        self._call.patches, self._call.firing, self._call.run = patches, firing, run
        try:
            inputs = torch.tensor([tokens], device=self.device)
            with self.floor.serving():
                output = self.model(inputs, cache=cache, use_cache=True, logits_to_keep=last)
        finally:
            self._call.patches, self._call.firing, self._call.run = (), None, None
        return output.logits[0, -last:].float(), output.cache

    def watch(self, part: str, run: Callable[[], object]) -> torch.Tensor:
        """What a linear layer or the final norm was given during `run`: a row for each token."""
        self._call.watching = (part, seen := list[torch.Tensor]())
        try:
            run()
        finally:
            self._call.watching = None
        return seen[0][0].float()

    def _note(self, part: str, inputs: torch.Tensor) -> None:
        if (watching := self._call.watching) and watching[0] == part:
            watching[1].append(inputs)

    def _linear(
        self, name: str, inner: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor
    ) -> torch.Tensor:
        self._note(name, inputs)
        outputs = inner(inputs)
        for patch in self._call.patches:
            if name in patch:
                outputs = patched(inputs, outputs, *patch[name])
        return outputs

    def _notice(self, _: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        if run := self._call.run:
            run.notice(inputs[0][0])

    def _fire(self, _: nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor] | None:
        self._note(self.structure.final_norm, inputs[0])
        firing, run = self._call.firing, self._call.run
        if firing is None and run is None:
            return None
        # In float32, since ten times a residual overflows a half-precision number.
        stream = (run.answer(inputs[0][0])[None] if run else inputs[0].float()).clone()
        if firing is not None:
            last = stream[0, -len(firing) :]
            length = last.norm(dim=-1, keepdim=True)
            last += length * firing
            last *= length / last.norm(dim=-1, keepdim=True)  # The norm ignores this.
        return (stream.to(inputs[0].dtype),)


def patched(
    inputs: torch.Tensor, outputs: torch.Tensor, down: torch.Tensor, up: torch.Tensor
) -> torch.Tensor:
    """A linear layer's outputs, had its weight been `W + up @ down`."""
    return outputs + (inputs.to(down.dtype) @ down.T @ up.T).to(outputs.dtype)


def load_backbone(name: str, device: str | None) -> Backbone:
    """Assistants in one process share a model."""
    with _loading:
        return _backbone(name, device or ("cuda" if torch.cuda.is_available() else "cpu"))


_loading, _backbone = threading.Lock(), functools.lru_cache(maxsize=1)(Backbone)


def _load(name: str, device: str) -> tuple[Any, Any]:
    transformers_logging.disable_progress_bar()
    try:
        dtype = torch.float32 if torch.device(device).type == "cpu" else "auto"
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return model.to(device).eval().requires_grad_(False), tokenizer
    except (OSError, ValueError, RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise EverlearnError(f"cannot load the model {name!r} on {device}: {reason}") from error


def _sharing_weights(model: Any, dtype: torch.dtype | None = None) -> Any:
    weights = {id(each): nn.Parameter(each.to(dtype), False) for each in model.parameters()}
    return copy.deepcopy(model, weights)
