"""Running a job's shards through joblib, on local processes or a Dask cluster, each only once."""

import io
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import everlearn
from everlearn.core.atomic import clear_leftovers
from everlearn.core.errors import EverlearnError, explaining, needing_extra
from everlearn.core.reading import Input, is_url
from everlearn.core.threads import thread_count
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.jobs.resuming import Task, run_once

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 120
"""How long a cluster may be without workers. One that scales takes about a minute to add some."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shard:
    """One call of `work(bad)`, which writes `outputs` atomically and returns what JSON can hold."""

    name: str
    key: str
    """Stands for the input, model and settings."""
    work: Callable[[BadRecords], Any]
    outputs: Sequence[Path]


@dataclass(frozen=True)
class Engine:
    """Where shards run: on `workers` local processes, or on the Dask cluster at an address."""

    workers: int | None = None
    cluster: str | None = None

    def run(self, shards: list[Shard], folder: Path, bad: BadRecords) -> Iterator[Any]:
        """Yield each shard's result, in order. `folder` remembers those that have finished."""
        with explaining(f"write {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        tasks = [
            Task(
                shard.name,
                partial(_perform, shard, bad.limit),
                partial(_receipt, shard.outputs),
                folder.absolute() / f"{shard.key}.json",
            )
            for shard in shards
        ]
        try:
            with closing(run_once(tasks, self._connected, "shard")) as receipts:
                for receipt in receipts:
                    for entry in receipt["bad"]:
                        record = entry["record"].encode(errors="surrogateescape")
                        bad.add(Input(entry["source"]), entry["line"], entry["reason"], record)
                    yield receipt["result"]
        except BaseException:
            # The workers were killed, and could not tidy up.
            for shard, task in zip(shards, tasks, strict=True):
                for path in filter(None, [*shard.outputs, task.path]):
                    clear_leftovers(path)
            raise

    def size(self) -> int:
        """How many shards can run at once."""
        with self._connected() as count:
            return count

    @contextmanager
    def _connected(self) -> Iterator[int]:
        if not self.cluster:
            yield thread_count(self.workers, "workers")
            return
        from joblib import parallel_config

        with needing_extra("cluster", "A Dask cluster"):
            from distributed import Client, KilledWorker
        try:
            client = Client(self.cluster, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise EverlearnError(f"cannot reach the cluster at {self.cluster}: {error}") from error
        with client, parallel_config("dask"), _while_staffed(client, self.cluster):
            try:
                # With one job, joblib would run the shards here and not on the cluster.
                yield max(2, self.workers or sum(client.nthreads().values()))
            except KilledWorker as error:
                raise BrokenExecutor from error


@contextmanager
def _while_staffed(client: Any, address: str) -> Iterator[None]:
    """End the job if the cluster stays without workers, for whom Dask would wait for ever."""
    finished, abandoned = threading.Event(), threading.Event()

    def watch() -> None:
        since = None
        with suppress(OSError, RuntimeError, CancelledError):  # The client is closing.
            while not finished.wait(_IDLE_SECONDS / 60):
                if client.nthreads():
                    since = None
                elif since is None:
                    since = time.monotonic()
                    _log.warning("%s has no workers; waiting %d seconds", address, _IDLE_SECONDS)
                elif time.monotonic() - since > _IDLE_SECONDS:
                    abandoned.set()
                    client.cancel([Future(key, client) for key in list(client.futures)])

    from distributed import Future

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        if not abandoned.is_set():
            raise
        raise EverlearnError(
            f"the cluster at {address} has no workers; finished shards are kept"
        ) from None
    finally:
        finished.set()


def key_of(*parts: object) -> str:
    """A digest of all that a result depends on. Inputs stand for their present contents."""

    def described(part: object) -> object:
        if isinstance(part, Documents):
            source = part.source
            return [source.name, source.details, repr(source.dialect), part.format, part.field]
        return repr(part)

    text = json.dumps([everlearn.__version__, *parts], default=described, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode())


def portable(documents: Documents) -> Documents:
    """The same input, for a worker that runs in another folder."""
    source = documents.source
    if source.size is None:
        raise EverlearnError(f"shards must be files, and {source.name} is a pipe")
    if is_url(source.location):
        return documents
    moved = replace(source, location=os.path.abspath(source.location), alias=source.name)
    return replace(documents, source=moved)


def groups_of(inputs: list[Documents], count: int) -> list[list[Documents]]:
    """At most `count` runs of neighbouring inputs, of about the same size."""
    sizes = np.array([documents.source.size for documents in inputs])
    owners = (sizes.cumsum() - sizes / 2) * count // (sizes.sum() + 1)
    runs = groupby(zip(owners.tolist(), inputs, strict=True), itemgetter(0))
    return [[documents for _, documents in run] for _, run in runs]


def name_of(group: list[Documents]) -> str:
    """What messages call a shard of several inputs."""
    return group[0].source.name + (f" and {len(group) - 1} more" if group[1:] else "")


def _perform(shard: Shard, most_bad: int) -> bytes:
    for output in shard.outputs:
        with explaining(f"write {output}"):
            output.parent.mkdir(parents=True, exist_ok=True)
    set_aside = io.BytesIO()
    receipt = {
        "result": shard.work(BadRecords(most_bad, set_aside, quiet=True)),
        "bad": list(map(json.loads, set_aside.getvalue().splitlines())),
        "outputs": _state(shard.outputs),
    }
    return json.dumps(receipt).encode()


def _receipt(outputs: Sequence[Path], record: bytes) -> dict[str, Any] | None:
    """What a shard left when it finished, if its outputs are still as it wrote them."""
    receipt = json.loads(record)
    return receipt if receipt["outputs"] == _state(outputs) else None


def _state(outputs: Sequence[Path]) -> list[list[int]]:
    return [[status.st_size, status.st_mtime_ns] for status in map(os.stat, outputs)]
