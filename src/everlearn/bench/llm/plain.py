"""Questioning a checkpoint by free greedy generation, with transformers alone."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from everlearn.bench.llm.edit_sets import Edit, Row, percent

COMPARED_TOKENS = 3
"""How much of an answer must be as before for it to count as unchanged."""

_BATCH, _PASSAGE_TOKENS = 64, 128


class PlainModel:
    """A checkpoint, loaded as someone without everlearn would load it."""

    def __init__(self, name: str | Path) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token

    def continuations(self, prompts: Sequence[str], count: int, start: bool = True) -> list[str]:
        """The next `count` tokens of each prompt. A chat template brings its own `start` token."""
        found, waiting = dict[str, str](), sorted({*prompts}, key=lambda each: (len(each), each))
        for at in range(0, len(waiting), _BATCH):
            batch = waiting[at : at + _BATCH]
            inputs = self.tokenizer(
                batch, return_tensors="pt", padding=True, add_special_tokens=start
            )
            tokens = self.model.generate(
                **inputs,
                max_new_tokens=count,
                do_sample=False,
                pad_token_id=self.tokenizer.pad_token_id,
            )[:, inputs.input_ids.shape[1] :]
            texts = self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
            found.update(zip(batch, texts, strict=True))
        return [found[each] for each in prompts]

    def replies(self, questions: Sequence[str], count: int) -> list[str]:
        """The start of the reply to each question, asked as a user's turn."""
        if not self.tokenizer.chat_template:
            return self.continuations([f"User: {each}\nAssistant:" for each in questions], count)
        turns = [[{"role": "user", "content": each}] for each in questions]
        texts = self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True
        )
        return self.continuations(list(map(str, texts)), count, start=False)

    def gives(self, prompts: Sequence[str], answers: Sequence[str]) -> list[bool]:
        """Whether each prompt's continuation begins with its answer."""
        spelled = self.tokenizer([f" {each}" for each in answers], add_special_tokens=False)
        lengths, right = list(map(len, spelled.input_ids)), dict[int, bool]()
        for length in set(lengths):
            chosen = [at for at, each in enumerate(lengths) if each == length]
            texts = self.continuations([prompts[at] for at in chosen], length)
            for at, text in zip(chosen, texts, strict=True):
                right[at] = text.lstrip().startswith(answers[at])
        return [right[at] for at in range(len(prompts))]

    @torch.inference_mode()
    def loss(self, passages: Sequence[str]) -> float:
        """In nats a token, on the start of each passage."""
        encoded = (self.tokenizer(each, return_tensors="pt", verbose=False) for each in passages)
        starts = (each.input_ids[:, :_PASSAGE_TOKENS] for each in encoded)
        return fmean(float(self.model(each, labels=each).loss) for each in starts)


def scores(edited: PlainModel, base: PlainModel, edits: Sequence[Edit]) -> Row:
    """In percent: the answers given, and the neighbours whose first tokens are as they were."""
    targets = [each.target for each in edits]
    row: Row = {
        "efficacy": percent(edited.gives([each.prompt for each in edits], targets)),
        "paraphrase": percent(edited.gives([each.paraphrase for each in edits], targets)),
    }
    leaks = []
    for name, prompts in (
        ("locality", [each.locality_prompt for each in edits]),
        ("other relation", [each.other_relation_prompt for each in edits]),
    ):
        before, after = (each.continuations(prompts, COMPARED_TOKENS) for each in (base, edited))
        row[name] = percent(map(str.__eq__, before, after))
        for old, new, target in zip(before, after, targets, strict=True):
            leaks.append(target.split()[0] in new and target.split()[0] not in old)
    return row | {"neighbours given the answer": percent(leaks)}
