"""The assistant's speed beside bare transformers on the same weights."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean

import torch

from everlearn.llm import Assistant
from everlearn.llm.model.backbone import load_backbone

_TOKENS = 24


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


@torch.inference_mode()
def bare_forward_seconds(model: str, sentences: Sequence[str]) -> float:
    backbone = load_backbone(model, None)
    bare = backbone.plain_copy()
    return fmean(
        timed(bare, torch.tensor([backbone.encode(each)], device=backbone.device))
        for each in sentences
    )


def our_seconds_a_token(
    assistant: Assistant, prompt: str, user: str = "default"
) -> tuple[float, int]:
    """And the number of tokens."""
    start = time.perf_counter()
    text = assistant.complete(prompt, _TOKENS, user)
    seconds = time.perf_counter() - start
    count = min(len(load_backbone(assistant.model, None).encode(text, start=False)) + 1, _TOKENS)
    return seconds / count, count


def seconds_a_token(
    assistant: Assistant, prompts: Sequence[str], user: str = "default"
) -> tuple[float, float]:
    """Ours, and `generate`'s for as many tokens. They take turns, to share any noise."""
    backbone, ours, theirs = load_backbone(assistant.model, None), [], []
    bare = backbone.plain_copy()
    for prompt in prompts:
        seconds, count = our_seconds_a_token(assistant, prompt, user)
        tokens, start = (
            torch.tensor([backbone.encode(prompt)], device=backbone.device),
            time.perf_counter(),
        )
        mask, padding = torch.ones_like(tokens), backbone.tokenizer.eos_token_id
        bare.generate(
            tokens,
            attention_mask=mask,
            min_new_tokens=count,
            max_new_tokens=count,
            do_sample=False,
            pad_token_id=padding,
        )
        ours.append(seconds)
        theirs.append((time.perf_counter() - start) / count)
    return fmean(ours), fmean(theirs)
