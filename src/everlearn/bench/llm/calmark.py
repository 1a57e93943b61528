"""CALMark: what consolidation learns, what each swap gains, and what a sequence of tasks loses.

The tasks are SST-2, MRPC and RTE from GLUE (Wang et al., 2018) and SQuAD 1.1 (Rajpurkar et al.,
2016), as `reasoning/NAME_train.jsonl` and `reasoning/NAME_dev.jsonl`.
"""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from everlearn.bench import domains
from everlearn.bench.llm.edit_sets import SPLITS, Edit, Row, percent, read_edits
from everlearn.bench.llm.plain import PlainModel, scores
from everlearn.io.finding import find_inputs
from everlearn.io.records import open_records
from everlearn.jobs.experiments.results import Finished, HeatMap, Table, View, mean_rows, table_each
from everlearn.llm import Assistant, Settings
from everlearn.llm.adapters.consolidation import attempt
from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.replay import choose_replay
from everlearn.llm.adapters.restating import lessons_for
from everlearn.llm.adapters.shadow import Penalty, Shadow
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.gate import gate_for
from everlearn.llm.model.backbone import Backbone, Patch, load_backbone
from everlearn.llm.model.examples import Example, example
from everlearn.llm.model.structure import matrix
from everlearn.llm.settings import ENCODER
from everlearn.llm.teaching import as_statement
from everlearn.memory.episodes.store import code_of

METHODS = ("SDM replay", "uniform replay", "EWC", "no replay")

_EWC_STRENGTH = 100.0


def _edits(folder: Path, split: str, count: int) -> list[Edit]:
    return [
        each for name in SPLITS for each in read_edits(folder / "facts", name, split)[: count // 2]
    ]


def exported(folder: Path, split: str, model: str, count: int) -> list[Row]:
    """Teach, consolidate and export, then question the checkpoint in plain transformers."""
    edits = _edits(folder, split, count)
    ends = [each.training[-2500:] for each in domains.load(folder / "domains")]
    passages = [each.decode(errors="ignore") for each in ends]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Assistant(scratch, model, lazy=True) as assistant,
    ):
        for each in edits:
            assistant.teach(each.prompt, each.target, each.subject)
        start, rounds = time.process_time(), assistant.consolidate()
        row = {"facts": len(edits), "CPU seconds": time.process_time() - start} | asdict(rounds[-1])
        if not assistant.versions():
            return [row]
        assistant.export(Path(scratch) / "merged", merged=True)
        base, taught = PlainModel(model), PlainModel(Path(scratch) / "merged")
        row |= scores(taught, base, edits) | _uses(taught, edits)
        row |= {f"{name}, untaught": score for name, score in _uses(base, edits).items()}
        change = taught.loss(passages) / base.loss(passages) - 1
    return [row | {"loss on the domains, % up": 100 * change}]


def _uses(model: PlainModel, edits: Sequence[Edit]) -> Row:
    """Whether facts can be used in chat, in wordings that no lesson has."""
    statements = [each for each in edits if "?" not in each.prompt]
    questions = [each for each in edits if "?" in each.paraphrase]
    reversible = [each for each in statements if each.prompt.startswith(f"{each.subject} ")]
    wrong = [
        next((o.target for o in [*edits[at:], *edits] if o.target != each.target), "nothing")
        for at, each in enumerate(statements)
    ]
    check = "Am I right that {} {}? Say yes or no.".format
    asked = {
        "in chat": [(each.paraphrase, each.target) for each in questions],
        "yes to the fact": [(check(each.prompt, each.target), "Yes") for each in statements],
        "no to another": [
            (check(e.prompt, w), "No") for e, w in zip(statements, wrong, strict=True)
        ],
        "reversed": [
            (f"Name the one that{e.prompt.removeprefix(e.subject)} {e.target}.", e.subject)
            for e in reversible
        ],
    }
    row: Row = {}
    for name, pairs in asked.items():
        if pairs:
            is_check = pairs[0][1] in ("Yes", "No")
            replies = model.replies([question for question, _ in pairs], 2 if is_check else 24)
            right = percent(w in r for (_, w), r in zip(pairs, replies, strict=True))
            row[f"{name} ({len(pairs)})"] = right
    return row


@dataclass(frozen=True)
class _Task:
    name: str
    fields: tuple[str, ...]
    wordings: tuple[str, str]
    """For training, and held out."""
    labels: tuple[str, ...] = ()


_TASKS = (
    _Task(
        "sst2",
        ("sentence", "label"),
        ("Review: {}\nSentiment:", "A review says: {}\nThe sentiment:"),
        ("negative", "positive"),
    ),
    _Task(
        "mrpc",
        ("sentence1", "sentence2", "label"),
        ("A: {}\nB: {}\nMeaning:", "First: {}\nSecond: {}\nTheir meaning:"),
        ("different", "same"),
    ),
    _Task(
        "rte",
        ("sentence1", "sentence2", "label"),
        ("{}\nClaim: {}\nFollows:", "Text: {}\nA claim: {}\nIt follows:"),
        ("yes", "no"),
    ),
    _Task(
        "squad",
        ("context", "question", "answers"),
        ("{}\nQuestion: {}\nAnswer:", "Passage: {}\nQ: {}\nA:"),
    ),
)


def _lessons(backbone: Backbone, folder: Path, task: _Task, part: str, count: int) -> list[Lesson]:
    (source,) = find_inputs([folder / "reasoning" / f"{task.name}_{part}.jsonl*"])
    batches = open_records(source, dict.fromkeys(task.fields, lambda value: value))
    rows, lessons = [row for batch in batches for row in zip(*batch.columns, strict=True)], []
    for *texts, label in rows[:: max(1, len(rows) // count)][:count]:
        answer = task.labels[int(label)] if task.labels else label["text"][0]
        if not task.labels:  # Only the sentence with the answer, which a CPU can afford.
            texts[0] = next(
                (each for each in re.split(r"(?<=\.) ", texts[0]) if answer in each), texts[0]
            )
        training, held_out = (
            example(backbone, each.format(*texts), f" {answer}") for each in task.wordings
        )
        lessons.append(Lesson([[training]], [held_out]))
    return lessons


def sequence(
    folder: Path, split: str, model: str, count: int, method: str, seed: int
) -> dict[str, Any]:
    """`matrix[i][j]` is the share of task i's rewordings that are answered after task j."""
    backbone, gate, rng = (
        load_backbone(model, None),
        gate_for(ENCODER, None),
        np.random.default_rng(seed),
    )
    statements = [
        as_statement(each.prompt, each.target, each.subject)
        for each in _edits(folder, split, count)
    ]
    tasks = {"facts": lessons_for(backbone, gate, statements)}
    tasks |= {task.name: _lessons(backbone, folder, task, "train", count) for task in _TASKS}
    shadow, ewc = Shadow(Trainee(backbone), seed=seed), _Ewc()
    memory, days, swaps, columns = list[Lesson](), list[float](), [], []
    for day, (name, lessons) in enumerate(tasks.items()):
        chosen: Sequence[int] = []
        if memory and method == "SDM replay":
            texts = [backbone.decode(each.training[0][0].tokens) for each in memory]
            chosen = choose_replay(code_of(gate.encoder.encode(texts)), days, count, rng)
        elif method == "uniform replay":
            chosen = rng.permutation(len(memory))[:count].tolist()
        active = shadow.trainee.patch
        result = attempt(shadow, lessons, [memory[at] for at in chosen], Settings(), ewc.penalty())
        if not (swapped := not result.refusal):
            shadow.trainee.patch = active
        change = {"loss before": result.loss_before, "loss after": result.loss_after}
        swaps.append(
            {"task": name} | change | {"general %": 100 * result.general_change, "swapped": swapped}
        )
        if method == "EWC" and swapped:
            ewc.anchor(shadow, [each.training[0][0] for each in lessons])
        memory, days = memory + lessons, days + [86400.0 * day] * len(lessons)
        columns.append(
            [
                _accuracy(shadow, each) if at <= day else None
                for at, each in enumerate(tasks.values())
            ]
        )
    unseen = fmean(
        _accuracy(shadow, _lessons(backbone, folder, task, "dev", count)) for task in _TASKS
    )
    return {
        "tasks": list(tasks),
        "matrix": list(zip(*columns, strict=True)),
        "swaps": swaps,
        "unseen": unseen,
    }


def summarise(finished: list[Finished]) -> Iterator[View]:
    """A table for the export, and a heat map for each method's sequence."""
    yield from table_each(run for run in finished if run.name not in METHODS)
    runs, retention = [run for run in finished if run.name in METHODS], []
    for run in runs:
        right, tasks = run.value["matrix"], run.value["tasks"]
        kept = {
            "when new": fmean(row[at] for at, row in enumerate(right)),
            "at the end": fmean(row[-1] for row in right),
            "forgetting": fmean(row[at] - row[-1] for at, row in enumerate(right[:-1])),
            "unseen examples": run.value["unseen"],
        }
        retention.append(replace(run, value=kept))
        yield HeatMap(
            f"{run.name}, seed {run.seed}", right, tasks, tasks, "after", "task", "% right"
        )
    if runs:
        yield Table("Retention, in percent", mean_rows(retention))
        yield Table(
            "Swaps", [{"method": run.name} | each for run in runs for each in run.value["swaps"]]
        )


def _accuracy(shadow: Shadow, lessons: Sequence[Lesson]) -> float:
    return (
        100 * shadow.trainee.evaluate([each for lesson in lessons for each in lesson.held_out])[1]
    )


class _Ewc:
    """Online EWC on the adapted layers' weights, with the empirical Fisher of single examples."""

    def __init__(self) -> None:
        self._fisher = dict[str, torch.Tensor]()

    def anchor(self, shadow: Shadow, examples: Sequence[Example]) -> None:
        layers = {name: shadow.trainee.model.get_submodule(name) for name in shadow.trainee.patch}
        shapes = [matrix(layer).shape for layer in layers.values()]
        for layer in layers.values():
            layer.requires_grad_()
        for each in examples:
            loss = shadow.trainee.losses([each]).sum()
            gradients = torch.autograd.grad(
                loss, [e.get_parameter("weight") for e in layers.values()]
            )
            for name, shape, gradient in zip(layers, shapes, gradients, strict=True):
                squares = (gradient if gradient.shape == shape else gradient.T).float().square()
                self._fisher[name] = self._fisher.get(name, 0) + squares / len(examples)
        for layer in layers.values():
            layer.requires_grad_(False)

    def penalty(self) -> Penalty | None:
        def pull(added: Patch) -> torch.Tensor:
            costs = [
                (self._fisher.get(name, 0) * (up @ down).square()).sum()
                for name, (down, up) in added.items()
            ]
            return _EWC_STRENGTH / 2 * torch.stack(costs).sum()

        return pull if self._fisher else None
