"""CALM's System 1 on LoCoMo: an SDM beside the Hamming index, for recall, novelty and replay."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.memory.cached import CachedEncoder
from benchmarks.memory.locomo import Conversation, records, split
from everlearn.jobs.experiments.results import Finished, Table, averaged
from everlearn.llm.adapters.replay import replay_weights
from everlearn.memory import Memory
from everlearn.memory.episodes.distributed import SdmCodes, read_back
from everlearn.memory.episodes.store import code_of
from everlearn.sdm.packed import ones
from everlearn.sdm.plain import PlainIndex

_PATHS: dict[str, Callable[[int], PlainIndex | SdmCodes]] = {
    "Hamming index": PlainIndex,
    "SDM": SdmCodes,
    "SDM, the paper's rule": partial(SdmCodes, activation="radius", rule="kanerva"),
}
_RECALLED, _REPLAYED, _DRAWS = 10, 32, 100

Rows = dict[str, dict[str, list[dict[str, float]]]]
Scores = Iterator[tuple[str, dict[str, float]]]


class Talk:
    """One conversation, embedded. A partial cue is the first half of a turn's words."""

    def __init__(self, conversation: Conversation, encoder: CachedEncoder) -> None:
        self.conversation, self.encoder = conversation, encoder
        self.vectors = encoder.encode([f"{by}: {text}" for by, text, _ in conversation.turns])
        words = [text.split() for _, text, _ in conversation.turns]
        halves = [" ".join(each[: (len(each) + 1) // 2]) for each in words]
        self.codes, self.halves = code_of(self.vectors), code_of(encoder.encode(halves))
        self.questions = code_of(encoder.encode([text for text, _ in conversation.questions]))

    def evidence_found(self, answers: Sequence[Sequence[int]]) -> float:
        """The mean percentage of a question's evidence that is among its answer's turns."""
        pairs = zip(self.conversation.questions, answers, strict=True)
        return 100 * fmean(len(wanted & set(found)) / len(wanted) for (_, wanted), found in pairs)


def measure(folder: Path, validation: bool) -> Rows:
    """For each use and each path, a row for each conversation."""
    encoder = CachedEncoder()
    talks = [Talk(each, encoder) for each in split(folder, validation)]
    found: Rows = defaultdict(lambda: defaultdict(list))
    for talk in talks:
        for use, scores in (("Recall", _recall), ("Novelty", _novelty), ("Replay", _replay)):
            for path, row in scores(talk):
                found[use][path].append(row)
    return found


def tables(finished: list[Finished]) -> Iterator[Table]:
    """A table for each use, of means over conversations."""
    for use, paths in finished[0].value.items():
        yield Table(use, [{"path": path, **averaged(rows)} for path, rows in paths.items()])


def _recall(talk: Talk) -> Scores:
    """Each index alone, and then under `Memory.recall`, which adds words and ranks by cosine."""
    turns = np.arange(len(talk.codes))
    with tempfile.TemporaryDirectory() as folder:
        with Memory(folder, encoder=talk.encoder) as memory:
            stored = memory.remember_many(records(talk.conversation))
        turn_of = {episode.id: turn for turn, episode in enumerate(stored)}
        for path, make in _PATHS.items():
            index = make(8 * talk.codes.shape[1])
            index.add(turns, talk.codes)
            row = {}
            for name, cues in (("whole turn", talk.codes), ("half a turn", talk.halves)):
                started = time.process_time()
                best = [index.search(cue, 1, None)[0] for cue in cues]
                row[name] = 100 * float(np.mean(best == turns))
            seconds = (time.process_time() - started) / len(turns)
            answers = [index.search(cue, _RECALLED, None).tolist() for cue in talk.questions]
            row["question"] = talk.evidence_found(answers)
            with Memory(folder, encoder=talk.encoder, index=make) as memory:
                asked = (memory.recall(text, _RECALLED) for text, _ in talk.conversation.questions)
                answers = [[turn_of[episode.id] for episode in each] for each in asked]
            yield path, row | {"through Memory": talk.evidence_found(answers), "us": seconds * 1e6}


def _novelty(talk: Talk) -> Scores:
    """With every other turn stored, the AUROC of telling the rest from those."""
    unseen = np.arange(len(talk.codes)) % 2 == 1
    for path, make in _PATHS.items():
        index, row = make(8 * talk.codes.shape[1]), {}
        index.add(np.flatnonzero(~unseen), talk.codes[~unseen])
        for name, cues in (("whole turn", talk.codes), ("half a turn", talk.halves)):
            if isinstance(index, SdmCodes):
                novelty = index.novelty(cues)
            else:
                novelty = ones(cues ^ talk.codes[[index.search(cue, 1, None)[0] for cue in cues]])
            row[name] = float(roc_auc_score(unseen, novelty))
        yield path, row


def _replay(talk: Talk) -> Scores:
    """How much of a batch some question will need, and how near it comes to every turn."""
    count, times = len(talk.codes), [when for *_, when in talk.conversation.turns]
    needed = np.isin(range(count), [at for _, each in talk.conversation.questions for at in each])
    rng, cosines = np.random.default_rng(0), talk.vectors @ talk.vectors.T
    returned = np.array(read_back(talk.codes, range(count)))
    for path, weights, replayed in (
        ("uniform", np.ones(count), np.arange(count)),
        ("Hamming index", replay_weights(talk.codes, times, by_sdm=False), np.arange(count)),
        ("SDM", replay_weights(talk.codes, times, by_sdm=True), returned),
    ):
        shares, size = weights / weights.sum(), min(_REPLAYED, count)
        batches = replayed[[rng.choice(count, size, False, shares) for _ in range(_DRAWS)]]
        coverage = fmean(cosines[batch].max(0).mean() for batch in batches)
        lift = float(shares @ needed[replayed] / needed.mean())
        yield path, {"evidence, over chance": lift, "coverage": coverage}
