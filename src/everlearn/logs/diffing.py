"""What a failed job's log has that good ones lack, and what it lacks."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.logs.events import decoded
from everlearn.logs.following.finding import require_log
from everlearn.logs.messages.judge import Judge, Judged
from everlearn.logs.messages.message import Message
from everlearn.logs.messages.severity import PAGE
from everlearn.logs.monitor import matching
from everlearn.logs.reading.records import Records, whole_records

_FLOOD, _LEAST_FLOOD = 10, 20
"""A known message is a finding at so many times its count in any good log, and so many lines."""
_EARLY = 2.5
"""What the first failure gains over the last, since a cause comes before what it causes."""
_ECHO, _ECHO_WORDS, _MOST_COMPARED = 0.5, 4, 200
"""A finding keeps this share of its score if so many of its words in a row repeat a higher one."""
_LONGEST_TEXT = 64 << 10


@dataclass
class Finding:
    """One kind of record. For a missing one, the place is in a good log."""

    kind: str
    """new, rate or missing."""
    severity: str
    score: float
    source: str
    line: int
    text: str
    span: tuple[int, int] = (0, 0)
    count: int = 0
    usual: int = 0
    """The most that any good log has."""
    cause: str = ""
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def differences(
    bad: list[Input],
    good: list[list[Input]],
    context: int = 2,
    ignore: list[re.Pattern[bytes]] | None = None,
    field: str = "",
) -> list[Finding]:
    """The findings, most telling first. Each run, bad or good, is a list of its files."""
    judge, reader = Judge(), _Reader(context, ignore or [], field)
    runs = [reader.read(judge, run, trusted=True) for run in good]
    if not any(runs):
        raise EverlearnError("the good logs have no lines")
    found, findings = reader.read(judge, bad, trusted=False), []
    if not found:
        raise EverlearnError("the bad log has no lines")
    for message, finding in found.items():
        finding.usual = max(run[message].count if message in run else 0 for run in runs)
        if message.score:
            finding.score = message.score
        elif finding.usual and finding.count >= max(_LEAST_FLOOD, _FLOOD * finding.usual):
            finding.kind, finding.score = "rate", math.log10(finding.count / finding.usual)
            finding.score += (PAGE - 1) * message.troubled
        else:
            continue
        finding.severity = "page" if finding.score >= PAGE else "notice"
        findings.append((finding, message))
    failures = [finding for finding, _ in findings if finding.severity == "page"]
    for at, finding in enumerate(failures):
        finding.score += _EARLY * (1 - at / len(failures))
    missing = [
        (finding, message)
        for message, finding in runs[0].items()
        if message not in found and all(message in run for run in runs)
    ]
    for at, (finding, _) in enumerate(missing):
        finding.usual, finding.count = finding.count, 0
        finding.kind, finding.score = "missing", 0.9 - 0.8 * at / len(missing)
    return _ranked(findings) + [finding for finding, _ in missing]


def _ranked(findings: list[tuple[Finding, Message]]) -> list[Finding]:
    """One failure is often told several times, which must not crowd out another."""
    findings.sort(key=lambda pair: -pair[0].score)
    told: set[tuple[int, ...]] = set()
    for finding, message in findings[:_MOST_COMPARED]:
        codes = message.paths[0]
        ending = codes[-_ECHO_WORDS:]
        if len(ending) == _ECHO_WORDS and ending in told:
            finding.score *= _ECHO
        told.update(codes[at : at + _ECHO_WORDS] for at in range(len(codes)))
    return sorted((finding for finding, _ in findings), key=lambda finding: -finding.score)


@dataclass
class _Reader:
    context: int
    ignore: list[re.Pattern[bytes]]
    field: str

    def read(self, judge: Judge, run: list[Input], trusted: bool) -> dict[Message, Finding]:
        """The first record of each message in a run, with its count."""
        found: dict[Message, Finding] = {}
        for source in run:
            require_log(source)
            tail: list[str] = []
            unfinished: list[Finding] = []
            for records, line in whole_records(source.blocks(), self.field):
                if not len(records):
                    continue
                start, stop = int(records.rows[0]["start"]), int(records.rows[-1]["stop"])
                for finding in unfinished:
                    finding.after += self._following(
                        records.text[start:stop], self.context - len(finding.after)
                    )
                kept = records.only(~matching(records, self.ignore)) if self.ignore else records
                judged = judge.take(kept, trusted, np.zeros(len(kept)))
                for index, message, count in _firsts(judge, judged):
                    if message not in found:
                        found[message] = finding = self._finding(source, kept, index, line, judged)
                        first, end = (int(kept.rows[index][edge]) for edge in ("start", "stop"))
                        finding.before = self._preceding(tail, kept.text, first)
                        finding.after = self._following(
                            kept.text[end + 1 : min(stop, end + _LONGEST_TEXT)], self.context
                        )
                        unfinished.append(finding)
                    found[message].count += count
                tail = self._preceding(tail, records.text, stop + 1)
                unfinished = [each for each in unfinished if len(each.after) < self.context]
        return found

    def _finding(
        self, source: Input, records: Records, index: int, line: int, judged: Judged
    ) -> Finding:
        text, span = decoded(
            records.text_of(index)[:_LONGEST_TEXT], *judged.first.get(index, (0, 0))
        )
        cause = records.cause_of(index).decode(errors="replace").strip()
        return Finding(
            "new",
            "notice",
            0.0,
            source.name,
            line + int(records.rows[index]["line"]),
            text,
            span,
            cause=cause,
        )

    def _preceding(self, earlier: list[str], text: bytes, stop: int) -> list[str]:
        piece = text[max(0, stop - _LONGEST_TEXT) : stop].removesuffix(b"\n")
        lines = piece.rsplit(b"\n", self.context)[-self.context :] if stop else []
        return (
            (earlier + [each.decode(errors="replace") for each in lines])[-self.context :]
            if self.context
            else []
        )

    def _following(self, text: bytes, count: int) -> list[str]:
        return (
            [each.decode(errors="replace") for each in text.split(b"\n", count)[:count]]
            if text
            else []
        )


def _firsts(judge: Judge, judged: Judged) -> Iterator[tuple[int, Message, int]]:
    numbers, indexes, counts = np.unique(judged.numbers, return_index=True, return_counts=True)
    for index, number, count in sorted(
        zip(indexes.tolist(), numbers.tolist(), counts.tolist(), strict=True)
    ):
        yield index, judge.catalogue.messages[number], count
