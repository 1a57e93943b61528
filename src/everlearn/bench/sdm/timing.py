"""Timing calls that take microseconds."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

_ROUNDS = 5
Action = Callable[[], object]


def microseconds(actions: dict[str, Action], items: int) -> dict[str, float]:
    """The median processor time for an item, with the actions taking turns after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(1 + _ROUNDS):
        for name, action in actions.items():
            start = time.process_time()
            action()
            times[name].append(time.process_time() - start)
    return {name: 1e6 * median(each[1:]) / items for name, each in times.items()}


def each_call(function: Callable[..., object], calls: Any, *more: object) -> Action:
    """An action that calls a function once on each item."""
    return lambda: [function(call, *more) for call in calls]
