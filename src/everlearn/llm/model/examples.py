"""Prompts with their answers, as tokens: in plain text, and as turns of a chat."""

import re
from dataclasses import dataclass, replace

from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Tokens


@dataclass(frozen=True, order=True)
class Example:
    """A text whose last tokens are to be predicted."""

    tokens: Tokens
    scored: int
    """How many of the last tokens are the answer."""
    cue: int = 0
    """Where the words end that the answer hangs on, such as a name. It is 0 if there are none."""
    key: str = ""
    """Examples with the same key hang on the same thing."""

    @property
    def given(self) -> Tokens:
        """What the model is shown."""
        return self.tokens[:-1]


def example(
    backbone: Backbone, prompt: str, answer: str, cue: str = "", key: str = "", start: bool = True
) -> Example:
    """A text and its continuation. A chat template brings its own `start` token."""
    tokens = backbone.continuation(prompt, answer)
    whole = (*backbone.encode(prompt, start=start), *tokens)
    cut, end = max(len(whole) - backbone.context_length, 0), 0
    if cue and (found := list(re.finditer(rf"(?i)(?<!\w){re.escape(cue)}(?!\w)", prompt))):
        end = len(backbone.encode(prompt[: found[-1].end()], start=start)) - 1
    return Example(whole[cut:], min(len(tokens), len(whole) - cut - 1), max(end - cut, 0), key)


def asking(backbone: Backbone, question: str) -> Tokens:
    """A user's turn, up to where the answer starts."""
    before, _ = backbone.template.around_answer([{"role": "user", "content": question}])
    return tuple(backbone.encode(before, start=backbone.template.is_plain))


def exchange(
    backbone: Backbone, question: str, reply: str, cue: str = "", key: str = ""
) -> Example:
    """A user's turn, and a whole reply with the token that ends it."""
    template = backbone.template
    before, after = template.around_answer([{"role": "user", "content": question}])
    reply = f" {reply}" if template.is_plain else reply
    said = example(backbone, before, reply, cue, key, template.is_plain)
    closing = [token for token in backbone.encode(after, start=False)[:2] if token in backbone.ends]
    end = closing[0] if closing else backbone.tokenizer.eos_token_id
    return replace(said, tokens=(*said.tokens, end), scored=said.scored + 1)
