"""Tables and charts from the matrices of finished runs."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from everlearn.bench.continual.protocol import Trial
from everlearn.bench.domains import forgetting_map
from everlearn.jobs.experiments.results import Cell, Chart, Finished, Table, View, averaged, by_name

EVERY_ORDER = "stream, every order"

_NOTE = (
    "Bits per byte; ± is a 95% interval over seeds. The margin is the narrowest lead over the "
    "bigram floor. A learner that fails that audit in any run has no figure for forgetting."
)

Groups = dict[str, list[Trial]]


def views(budget_note: str, finished: list[Finished], each_seed: bool = False) -> Iterator[View]:
    """The tables and charts of a suite, with a row for each learner."""
    groups = {name: _trials(runs) for name, runs in by_name(finished).items()}
    rows = [{"learner": name} | _row(trials) for name, trials in groups.items()]
    most = max(run.settings["training_bytes"] for run in finished)
    count = len(finished[0].settings["order"])
    source = "one domain" if count == 1 else f"each of {count} domains"
    yield Table(f"After up to {most:,} bytes of {source}", rows, f"{_NOTE} {budget_note}")
    if each_seed:
        seeds = [{"learner": run.name, "seed": run.seed} | _row(_trials([run])) for run in finished]
        yield Table("Each seed", seeds)
    yield Table("Bits on each domain when new, beside the bigram floor", _audit_rows(groups))
    if count == 1:
        yield Chart("scatter", "Bits per byte", rows, "learner", "final")
        return
    yield Chart("scatter", "Final bits against forgetting", rows, "bwt", "final", "learner")
    curves = [row for name, trials in groups.items() for row in _curve(name, trials)]
    for title, y in (
        ("The first domain, as more are learned", "bits on the first"),
        ("All domains learned so far", "mean bits so far"),
    ):
        yield Chart("lines", title, curves, "domains learned", y, "learner")
    for name, trials in groups.items():
        title = f"Forgetting: {name}" + " (failed the audit)" * any(not t.passed for t in trials)
        yield forgetting_map(title, trials[0].names, np.mean([t.matrix for t in trials], axis=0))


def order_views(budget_note: str, finished: list[Finished]) -> Iterator[View]:
    """Table 4: each named order, and the range over all orders."""
    yield from views(budget_note, [run for run in finished if run.name != EVERY_ORDER])
    every = _trials([run for run in finished if run.name == EVERY_ORDER])
    passed = sorted((trial for trial in every if trial.passed), key=lambda trial: trial.bwt or 0)
    rows: list[dict[str, Cell]] = [
        {"rank": rank, "bwt": trial.bwt, "final": trial.final, "order": ", ".join(trial.names)}
        for rank, trial in enumerate(passed, 1)
    ]
    yield Table(
        f"The stream model's best, middle and worst of {len(every)} orders",
        [rows[place] for place in (0, len(rows) // 2, -1) if rows],
        f"{len(passed)} orders passed the audit.",
    )
    yield Chart("scatter", "The stream model in every order", rows, "bwt", "final")


def _trials(runs: list[Finished]) -> list[Trial]:
    return [Trial(**run.value["trial"]) for run in runs]


def _row(trials: list[Trial]) -> dict[str, Cell]:
    failures = sum(not trial.passed for trial in trials)
    scores = [{"final": trial.final, "bwt": trial.bwt, "fwt": trial.fwt} for trial in trials]
    row = averaged(scores) | ({"bwt": None} if failures else {})
    if len(trials[0].names) == 1:
        row = {"final": row["final"]}
    return row | {
        "audit": f"FAILED {failures} of {len(trials)}" if failures else "passed",
        "margin": min(min(trial.margins) for trial in trials),
        "parameters": trials[0].parameters,
        "learning_s": fmean(trial.learning_seconds for trial in trials),
    }


def _audit_rows(groups: Groups) -> list[dict[str, Cell]]:
    """A row for each domain and floor: runs with less training text have a floor of their own."""
    rows: dict[tuple[str, float], dict[str, Cell]] = {}
    for learner, trials in groups.items():
        for place, key in enumerate(zip(trials[0].names, trials[0].floor, strict=True)):
            row = rows.setdefault(key, {"domain": key[0], "floor": key[1]})
            row[learner] = fmean(trial.matrix[place][place] for trial in trials)
    return list(rows.values())


def _curve(learner: str, trials: list[Trial]) -> Iterator[dict[str, Cell]]:
    matrices = [np.array(trial.matrix) for trial in trials]
    for stage in range(len(trials[0].names)):
        columns = [matrix[: stage + 1, stage].tolist() for matrix in matrices]
        points = [{"bits on the first": c[0], "mean bits so far": fmean(c)} for c in columns]
        yield {"learner": learner, "domains learned": stage + 1, **averaged(points)}
