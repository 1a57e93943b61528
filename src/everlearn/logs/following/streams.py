"""Reading a pipe or a URL."""

import queue
import sys
import threading

from everlearn.core.reading import Input
from everlearn.io.texts import whole_lines
from everlearn.logs.following.files import Block


class FollowedStream:
    """A thread reads it, so that waiting for a line holds up no save or event."""

    def __init__(self, source: Input, arrived: threading.Event) -> None:
        self.name = self.path = source.name
        self.ended = False
        self._blocks: queue.Queue[Block | Exception | None] = queue.Queue(4)
        self._arrived = arrived
        # Holding standard input keeps Python from closing it at exit, under the blocked thread.
        threading.Thread(target=self._pump, args=[source, sys.stdin], daemon=True).start()

    def read(self) -> Block | None:
        """The next lines, if any have arrived."""
        try:
            item = self._blocks.get_nowait()
        except queue.Empty:
            return None
        self.ended = not isinstance(item, Block)
        if isinstance(item, Exception):
            raise item
        return item

    def rest(self) -> list[Block]:
        """The lines already taken from the pipe, which no restart could get back."""
        return list(filter(None, (self.read() for _ in range(self._blocks.qsize()))))

    def _pump(self, source: Input, _held: object) -> None:
        try:
            for first, lines in whole_lines(source):
                text = (lines.removesuffix(b"\n") + b"\n").replace(b"\0", b"")
                self._put(Block(source.name, first, text, more=True, live=source.size is None))
            self._put(None)
        except Exception as error:
            self._put(error)

    def _put(self, item: Block | Exception | None) -> None:
        self._blocks.put(item)
        self._arrived.set()
