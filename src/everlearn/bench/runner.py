"""Writing a suite. A suite is a list of named runs, and a way to turn them into views.

>>> def measure(size, seed):  # Any picklable function. It returns anything that JSON can hold.
...     return {"size": size, "error": 1 / size + seed / 100}
>>> def summarise(finished):
...     rows = mean_rows(finished)  # Runs that share a name are seeds of one experiment.
...     return [Table("Errors", rows), Chart("lines", "Error by size", rows, "size", "error")]
>>> runs = [Run(f"size {n}", measure, {"size": n}, seed) for n in (2, 4) for seed in range(3)]
>>> run(Suite("toy", runs, summarise)).tables[0].rows[0]  # doctest: +ELLIPSIS
{'run': 'size 2', 'size': 2, 'error': Estimate(mean=0.51, margin=0.0248..., count=3)}

`everlearn.cli.suites` turns a function that returns a suite into a command.
"""

from everlearn.jobs.experiments.results import Chart, HeatMap, Table, mean_rows
from everlearn.jobs.experiments.runner import Run, Suite, run

__all__ = ["Chart", "HeatMap", "Run", "Suite", "Table", "mean_rows", "run"]
