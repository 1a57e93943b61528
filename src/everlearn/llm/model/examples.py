"""Prompts with their answers, as tokens: in plain text, and as turns of a chat."""

import re
from dataclasses import dataclass

from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Tokens


@dataclass(frozen=True, order=True)
class Example:
    """A text whose last tokens are to be predicted."""

    tokens: Tokens
    scored: int
    """How many of the last tokens are the answer."""
    cue: int = 0
    """Where the subject's name ends. It is 0 if there is no name to hang the answer on."""

    @property
    def given(self) -> Tokens:
        """What the model is shown."""
        return self.tokens[:-1]


def example(
    backbone: Backbone, prompt: str, answer: str, name: str = "", start: bool = True
) -> Example:
    """A text and its continuation. A chat template brings its own `start` token."""
    tokens = backbone.continuation(prompt, answer)
    whole = (*backbone.encode(prompt, start=start), *tokens)
    cut, cue = max(len(whole) - backbone.context_length, 0), 0
    if name and (found := list(re.finditer(re.escape(name), prompt, re.IGNORECASE))):
        cue = len(backbone.encode(prompt[: found[-1].end()], start=start)) - 1
    return Example(whole[cut:], min(len(tokens), len(whole) - cut - 1), max(cue - cut, 0))


def asking(backbone: Backbone, question: str) -> Tokens:
    """A user's turn, up to where the answer starts."""
    before, _ = backbone.template.around_answer([{"role": "user", "content": question}])
    return tuple(backbone.encode(before, start=backbone.template.is_plain))


def exchange(backbone: Backbone, question: str, reply: str) -> Example:
    """A user's turn, and a whole reply with the token that ends it."""
    template = backbone.template
    before, after = template.around_answer([{"role": "user", "content": question}])
    reply = f" {reply}" if template.is_plain else reply
    said = example(backbone, before, reply, start=template.is_plain)
    closing = [token for token in backbone.encode(after, start=False)[:2] if token in backbone.ends]
    end = closing[0] if closing else backbone.tokenizer.eos_token_id
    return Example((*said.tokens, end), said.scored + 1)
