"""The score above which a line is flagged, set by how surprising the log has lately been."""

from collections import deque
from collections.abc import Iterable

FLOOR = 28.0
"""About one new word. A log with no surprises at all would otherwise flag the slightest."""
BLOCK_LINES = 100

_BLOCKS_REMEMBERED = 200
_LINES_PER_ALARM = 2000
_MARGIN = 1.1


class Threshold:
    """Keeps only the highest score of each block, so a burst of surprises counts once."""

    def __init__(self, peaks: Iterable[float] = (0.0,), lines: int = 0) -> None:
        self.peaks, self.lines = deque(peaks, _BLOCKS_REMEMBERED), lines
        self._settle()

    def observe(self, score: float) -> None:
        if score > self.peaks[-1]:
            self.peaks[-1] = score
        self.lines += 1
        if self.lines % BLOCK_LINES == 0:
            self.peaks.append(0.0)
            self._settle()

    def observe_alarm(self) -> None:
        """An alarm counts only as a line at the threshold, which it can thus raise but slowly."""
        self.peaks[-1] = max(self.peaks[-1], self.value)

    def _settle(self) -> None:
        finished = sorted(list(self.peaks)[:-1], reverse=True)
        allowed = len(finished) * BLOCK_LINES // _LINES_PER_ALARM
        self.value = max(FLOOR, _MARGIN * finished[allowed]) if finished else FLOOR
