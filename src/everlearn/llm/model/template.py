"""Messages as one prompt, in the model's own chat format or in a plain one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from everlearn.core.errors import EverlearnError

_MARK = "\ufffc"
_OPEN_THOUGHT = re.compile(r"<([\w:]*think\w*)>\s*$")


class Template:
    """A tokenizer's chat format."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.is_plain = not tokenizer.chat_template
        self.stops = ("\nUser:", "\nAssistant:") if self.is_plain else ()
        added = (each.content for each in tokenizer.added_tokens_decoder.values() if each.special)
        controls = sorted({*added, *tokenizer.all_special_tokens}, key=len, reverse=True)
        self._controls = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        before, _, self._after_user = self.render([{"role": "user", "content": _MARK}]).partition(
            _MARK
        )
        self._before_user = before[before.rstrip().rfind("\n") + 1 :]

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The prompt for the assistant's next turn. A message cannot forge a control token."""
        safe = [
            {**each, "content": self._controls.sub(_defused, each["content"])} for each in messages
        ]
        if self.is_plain:
            return "".join(f"{m['role'].title()}: {m['content']}\n" for m in safe) + "Assistant:"
        try:
            return self._applied(safe)
        except jinja2.TemplateError as error:
            if len(safe) < 2 or safe[0]["role"] != "system":
                raise EverlearnError(f"the model refuses these messages: {error}") from error
        # Some templates have no place for a system message.
        joined = {**safe[1], "content": f"{safe[0]['content']}\n\n{safe[1]['content']}"}
        return self.render([joined, *safe[2:]])

    def around_answer(self, messages: Sequence[Mapping[str, str]]) -> tuple[str, str]:
        """The text before and after a reply's answer, which comes when any thinking is over."""
        prompt = self.render(messages)
        answered = self.render([*messages, {"role": "assistant", "content": _MARK}, *messages[-1:]])
        after = answered.partition(_MARK)[2]
        if thought := _OPEN_THOUGHT.search(prompt):
            return f"{prompt}\n</{thought[1]}>\n\n", after
        if self.is_plain:
            return prompt, after
        # Some templates give the last reply, and no other, an empty thought.
        last = self._applied([*messages, {"role": "assistant", "content": _MARK}])
        before = last.rpartition(_MARK)[0]
        return before if before.startswith(prompt) else prompt, after

    def last_user_turn(self, prompt: str) -> str | None:
        """The message that a prompt in this format awaits a reply to."""
        if not self._after_user or not prompt.endswith(self._after_user):
            return None
        return prompt.removesuffix(self._after_user).rpartition(self._before_user or _MARK)[2]

    def _applied(self, messages: Sequence[Mapping[str, str]]) -> str:
        return self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )


def _defused(control: re.Match[str]) -> str:
    return f"{control[0][0]}\u200b{control[0][1:]}"
