"""What an adapter must leave alone, measured on text that it was not trained on."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.model import general
from everlearn.llm.model.examples import Example, asking
from everlearn.llm.settings import Settings

_MOST_PROBES, _ANSWER_TOKENS = 64, 10
_MOST_SPILT = 0.25
"""Some spill is right: whoever was born in a town is likely to have lived there."""
_SURE = -0.5
"""In nats. The base model knew a token that it found this likely."""
_NEAR_TIE = 1.0
"""In nats. A token that the base model found this nearly as likely is no change of answer."""
_REQUESTS = (
    "Hello! How are you today?",
    "Give me a tip for sleeping better.",
    "Write a sentence about the sea.",
    "Why is the sky blue?",
    "Thanks, that was helpful.",
    "Suggest something to cook tonight.",
)
_REPLY_TOKENS, _RUN, _REPEATS = 32, 3, 4
"""A reply loops if some run of three tokens comes four times."""


@dataclass(frozen=True)
class Harm:
    """How far an adapter has moved the base model where it should not."""

    general_change: float
    """How much higher the loss on general text is, as a share."""
    neighbours_changed: float
    """The share of held-out neighbours that get another answer."""
    spilt: float
    """The share of a subject's other relations that get the taught answer, or lose a known one."""
    new_loops: int
    """How many more replies repeat themselves."""

    def objection(self, settings: Settings) -> str:
        """Why the adapter must not serve, or nothing."""
        if not self.neighbours_changed <= settings.neighbour_tolerance:
            return f"it changes {self.neighbours_changed:.0%} of neighbouring answers"
        if self.spilt > _MOST_SPILT:
            return f"it spoils {self.spilt:.0%} of the other answers about its subjects"
        if not self.general_change <= settings.general_tolerance:
            return f"it raises the loss on general text by {self.general_change:.1%}"
        return "it makes replies loop" if self.new_loops > 0 else ""


class Guard:
    """Notes what the base model says near some lessons, to compare the adapter in force with."""

    def __init__(self, trainee: Trainee, lessons: Sequence[Lesson]) -> None:
        self._trainee, rng = trainee, random.Random(0)
        prompts = sorted({each for lesson in lessons for each in lesson.probes})
        prompts = rng.sample(prompts, min(len(prompts), _MOST_PROBES))
        rivals = sorted({each for lesson in lessons for each in lesson.rivals})
        self._rivals = rng.sample(rivals, min(len(rivals), _MOST_PROBES))
        taught = [lesson.question for lesson in lessons if lesson.question]
        self._requests = [asking(trainee.backbone, each) for each in _REQUESTS]
        self._requests += rng.sample(taught, min(len(taught), len(_REQUESTS)))
        self._passages = [Example(t, len(t) - 1) for t in general.passages(trainee.backbone)]
        with trainee.using({}):
            self._loss, self._loops = trainee.evaluate(self._passages)[0], self._looping()
            self._firsts = {
                each: rows[0].max(0) for each, rows in trainee.predictions(self._rivals)
            }
            self._plausible = {
                each: rows >= rows.amax(1, keepdim=True) - _NEAR_TIE
                for each, rows in trainee.predictions(trainee.continued(prompts, _ANSWER_TOKENS))
            }

    def harm(self) -> Harm:
        """Measure the adapter that is in force now."""
        changed = [
            not self._plausible[each].gather(1, rows.argmax(1, keepdim=True)).all()
            for each, rows in self._trainee.predictions(list(self._plausible))
        ]
        return Harm(
            self._trainee.evaluate(self._passages)[0] / self._loss - 1,
            sum(changed) / max(len(changed), 1),
            self._spilling(),
            self._looping() - self._loops,
        )

    def _spilling(self) -> float:
        spoilt = []
        for each, rows in self._trainee.predictions(self._rivals):
            (odds, known), first = self._firsts[each], rows[0].argmax()
            is_taught = torch.equal(rows.argmax(1), self._trainee.answers([each]))
            spoilt.append(bool(first != known and (is_taught or odds > _SURE)))
        return sum(spoilt) / max(len(spoilt), 1)

    def _looping(self) -> int:
        return sum(map(loops, self._trainee.continued(self._requests, _REPLY_TOKENS)))


def loops(reply: Example) -> bool:
    """Whether a reply keeps repeating itself."""
    tokens = reply.tokens[-reply.scored :]
    runs = Counter(tokens[at : at + _RUN] for at in range(len(tokens) - _RUN + 1))
    return max(runs.values(), default=0) >= _REPEATS
