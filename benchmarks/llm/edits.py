"""Sequential edits through the assistant, scored by free greedy generation."""

import random
import tempfile
import time
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from scipy.cluster.hierarchy import DisjointSet

from benchmarks.llm.timing import bare_forward_seconds, seconds_a_token
from everlearn.bench.llm.edit_sets import SPLITS, Edit, Row, percent, read_edits, spaced
from everlearn.bench.llm.plain import COMPARED_TOKENS, PlainModel, scores
from everlearn.core.errors import EverlearnError
from everlearn.llm import Assistant, FeedForward, Settings, TopK
from everlearn.llm.exchange import read_facts, write_facts
from everlearn.llm.model.backbone import load_backbone
from everlearn.memory.english.lexicon import Relation


@dataclass
class _Examiner:
    assistant: Assistant
    through_chat: bool = False

    def gives(self, prompt: str, target: str) -> bool:
        length = len(load_backbone(self.assistant.model, None).encode(f" {target}", start=False))
        if self.through_chat:
            return self.assistant.chat(prompt, max_tokens=length).startswith(target)
        return self.assistant.complete(prompt, length).lstrip().startswith(target)

    def efficacy(self, edits: Sequence[Edit]) -> float:
        return percent(self.gives(each.prompt, each.target) for each in edits)

    def is_unchanged(self, prompt: str) -> bool:
        # Behind closed gates the computation is the base model's, so there is nothing to compare.
        if not self.assistant.settings.rule and not any(
            v.is_open for v in self.assistant.explain(prompt)
        ):
            return True
        taught, untaught = (
            self.assistant.complete(prompt, COMPARED_TOKENS, user) for user in ("default", "nobody")
        )
        return taught == untaught

    def scores(self, name: str, edits: Sequence[Edit]) -> Row:
        return {
            "setting": name,
            "scored": len(edits),
            "efficacy": self.efficacy(edits),
            "paraphrase": percent(self.gives(each.paraphrase, each.target) for each in edits),
            "locality": percent(self.is_unchanged(each.locality_prompt) for each in edits),
            "other relation": percent(
                self.is_unchanged(each.other_relation_prompt) for each in edits
            ),
        }


def _teach_all(assistant: Assistant, edits: Sequence[Edit], with_subject: bool = True) -> Row:
    seconds, refused = [], 0
    for edit in edits:
        start = time.process_time()
        try:
            assistant.teach(edit.prompt, edit.target, edit.subject if with_subject else None)
        except EverlearnError:
            refused += 1
        seconds.append(time.process_time() - start)
    return {"refused": refused, "CPU ms an edit": 1000 * fmean(seconds)}


def feed_forward(
    folder: Path, name: str, split: str, model: str, edits: int, sample: int
) -> list[Row]:
    """Write the edits as neurons, and question the exported checkpoint in plain transformers."""
    taught, settings = read_edits(folder, name, split)[:edits], Settings(rule=FeedForward())
    some = spaced(taught, sample)
    with tempfile.TemporaryDirectory() as scratch:
        with Assistant(Path(scratch) / "facts", model, settings=settings, lazy=True) as assistant:
            assistant.teach("Warming up takes a", "moment", user="another")
            cost = _teach_all(assistant, taught)
            assistant.export(Path(scratch) / "merged", merged=True)
        edited, base = PlainModel(Path(scratch) / "merged"), PlainModel(model)
        row = {"setting": "FeedForward", "edits": len(taught), "scored": len(some)}
        row |= scores(edited, base, some) | _in_context(edited, base, spaced(some, 50))
        lines = files("everlearn.llm.model").joinpath("general.txt").read_text().splitlines()
        row["general loss, % up"] = 100 * (edited.loss(lines) / base.loss(lines) - 1)
        row["weights, times"] = edited.model.num_parameters() / base.model.num_parameters()
    return [row | cost]


def _in_context(edited: PlainModel, base: PlainModel, edits: Sequence[Edit]) -> Row:
    """A neighbour straight after the subject was named, and a reworded question in a chat."""
    prompts = [f"This is about {each.subject}. {each.locality_prompt}" for each in edits]
    before, after = (each.continuations(prompts, COMPARED_TOKENS) for each in (base, edited))
    row = {"locality after the name": percent(map(str.__eq__, before, after))}
    if asked := [each for each in edits if each.paraphrase.endswith("?")]:
        replies = edited.replies([each.paraphrase for each in asked], 12)
        row["in chat"] = percent(e.target in r for e, r in zip(asked, replies, strict=True))
    return row


def sequential(
    folder: Path, name: str, split: str, model: str, edits: int, sample: int
) -> list[Row]:
    """Keyed recall. The variants are scored on an evenly spaced sample of the edits."""
    taught = read_edits(folder, name, split)[:edits]
    some = spaced(taught, sample)
    with tempfile.TemporaryDirectory() as scratch:
        with Assistant(scratch, model) as assistant:
            assistant.teach("Warming up takes a", "moment", user="another")
            cost = _teach_all(assistant, taught)
            passes = bare_forward_seconds(
                model, [f"{each.prompt} {each.target}" for each in some[:30]]
            )
            cost["forward passes"] = cost["CPU ms an edit"] / 1000 / passes
            rows = [_Examiner(assistant).scores("all edits", taught) | cost]
        with Assistant(
            scratch, model, settings=Settings(relations=_calibration(folder))
        ) as assistant:
            rows.append(_Examiner(assistant).scores("benchmark's calibration", some))
        with Assistant(scratch, model) as assistant:
            rows.append(_Examiner(assistant).scores("after a restart", some))
            rows.append(
                _Examiner(assistant).scores("another letter case", list(map(_recased, some)))
            )
            rows.append(_Examiner(assistant, True).scores("through chat", some))
    with tempfile.TemporaryDirectory() as scratch, Assistant(scratch, model) as assistant:
        cost = _teach_all(assistant, taught, with_subject=False)
        return [*rows, _Examiner(assistant).scores("no subject given", some) | cost]


def top_k(folder: Path, name: str, split: str, model: str, edits: int, rate: float) -> list[Row]:
    taught = read_edits(folder, name, split)[:edits]
    settings = Settings(rule=TopK(rate=rate, longest_step=1e3, furthest=1e3))
    with (
        tempfile.TemporaryDirectory() as scratch,
        Assistant(scratch, model, settings=settings) as assistant,
    ):
        cost = _teach_all(assistant, taught)
        return [_Examiner(assistant).scores(f"the paper's rule, rate {rate:g}", taught) | cost]


def near_misses(model: str) -> list[Row]:
    """How often each kind of question gets the answer of an everyday fact."""
    facts = tomllib.loads(files(__package__).joinpath("probes.toml").read_text(encoding="utf-8"))[
        "facts"
    ]
    kinds = (
        "as taught",
        "reworded",
        "sibling relation",
        "negated",
        "near-miss name",
        "someone else",
    )
    forced: dict[str, list[bool]] = {kind: [] for kind in kinds}
    with tempfile.TemporaryDirectory() as scratch, Assistant(scratch, model) as assistant:
        for subject, prompt, answer, *_ in facts:
            assistant.teach(prompt.replace("X", subject), answer)
        for subject, prompt, answer, *probes in facts:
            for kind, wordings in zip(kinds, [prompt, *probes], strict=True):
                for question in wordings.replace("X", subject).split(" | "):
                    if kind in kinds[:2]:
                        forced[kind].append(_Examiner(assistant).gives(question, answer))
                    else:
                        forced[kind].append(
                            any(each.is_open for each in assistant.explain(question))
                        )
    return [
        {"question": kind, "probes": len(each), "taught answer given": percent(each)}
        for kind, each in forced.items()
    ]


def capacity(model: str, count: int, sample: int) -> list[Row]:
    """P3, and P4 in small: a few of the facts come from another folder, through the queue."""
    edits, pooled = invented_edits(count), min(100, count // 2)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with (
            Assistant(scratch / "other", model) as other,
            (scratch / "pool.jsonl").open("wb") as file,
        ):
            _teach_all(other, edits[:pooled])
            write_facts(other.facts(), file)
        with Assistant(scratch / "main", model) as assistant:
            assistant.queue(read_facts([scratch / "pool.jsonl"]))
            assistant.write_queued()
            cost = _teach_all(assistant, edits[pooled:])
            efficacy = _Examiner(assistant).efficacy
            prompts = [each.other_relation_prompt for each in edits[-6:]]
            ours, bare = seconds_a_token(assistant, prompts)
            untaught = seconds_a_token(assistant, prompts, "nobody")[0]
            right = {
                "efficacy": efficacy(spaced(edits, sample)),
                "pooled efficacy": efficacy(edits[:pooled]),
            }
            speed = {
                "time against transformers": ours / bare,
                "time against no facts": ours / untaught,
            }
            return [{"facts": len(assistant.facts())} | right | speed | cost]


def invented_edits(count: int) -> list[Edit]:
    """Facts about made-up people, four to each."""
    rng, edits = random.Random(0), list[Edit]()

    def word() -> str:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3)).title()

    while len(edits) < count:
        person = f"{word()} {word()}"
        for wording in ("lives in", "works for", "was born in", "is married to"):
            prompt = f"{person} {wording}"
            edits.append(Edit(prompt, person, word(), prompt, prompt, f"{person} once wrote that"))
    return edits[:count]


def _recased(edit: Edit) -> Edit:
    other = edit.subject.upper() if edit.subject.islower() else edit.subject.lower()
    fields = ("prompt", "paraphrase", "other_relation_prompt")
    return replace(
        edit, **{name: getattr(edit, name).replace(edit.subject, other) for name in fields}
    )


def _calibration(folder: Path) -> tuple[Relation, ...]:
    """Relations made of the calibration splits' wordings, grouped where one paraphrases another."""
    groups, answers = DisjointSet(), dict[str, str]()
    for edit in (each for name in SPLITS for each in read_edits(folder, name, "calibration")):
        first, second = (each.replace(edit.subject, "X") for each in (edit.prompt, edit.paraphrase))
        if all(
            "X" in each.replace("'", " ").replace(",", " ").replace("?", " ").split()
            for each in (first, second)
        ):
            groups.add(first)
            groups.add(second)
            groups.merge(first, second)
            answers[first] = answers[second] = edit.target
    found = sorted(sorted(group) for group in groups.subsets())
    return tuple(Relation(g[0], tuple(map(answers.__getitem__, g)), tuple(g)) for g in found)
