"""Prompts with their answers, as tokens: in plain text, and as turns of a chat."""

from dataclasses import dataclass

from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Tokens


@dataclass(frozen=True, order=True)
class Example:
    """A text whose last tokens are to be predicted."""

    tokens: Tokens
    scored: int
    """How many of the last tokens are the answer."""

    @property
    def given(self) -> Tokens:
        """What the model is shown."""
        return self.tokens[:-1]

    @property
    def prompt(self) -> Tokens:
        """What comes before the answer."""
        return self.tokens[: -self.scored]


def example(backbone: Backbone, prompt: str, answer: str, start: bool = True) -> Example:
    """A text and its continuation. A chat template brings its own `start` token."""
    tokens = backbone.continuation(prompt, answer)
    whole = (*backbone.encode(prompt, start=start), *tokens)[-backbone.context_length :]
    return Example(whole, min(len(tokens), len(whole) - 1))


def asking(backbone: Backbone, question: str) -> Tokens:
    """A user's turn, up to where the answer starts."""
    before, _ = backbone.template.around_answer([{"role": "user", "content": question}])
    return tuple(backbone.encode(before, start=backbone.template.is_plain))


def exchange(backbone: Backbone, question: str, reply: str) -> Example:
    """A user's turn, and a whole reply with the token that ends it."""
    template = backbone.template
    before, after = template.around_answer([{"role": "user", "content": question}])
    said = example(backbone, before, f" {reply}" if template.is_plain else reply, template.is_plain)
    closing = [token for token in backbone.encode(after, start=False)[:2] if token in backbone.ends]
    end = closing[0] if closing else backbone.tokenizer.eos_token_id
    return Example((*said.tokens, end), said.scored + 1)
