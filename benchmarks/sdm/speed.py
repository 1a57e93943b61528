"""Search beside faiss, and the memory beside torchhd, each on one thread."""

import logging
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import PEERS
from everlearn.bench.sdm.patterns import noisy
from everlearn.bench.sdm.timing import each_call, microseconds
from everlearn.core.errors import MissingExtraError, needing
from everlearn.jobs.experiments.results import Finished, Table
from everlearn.jobs.experiments.runner import Run
from everlearn.sdm import SDM, HammingIndex
from everlearn.sdm.packed import Packed, random_rows

K = 32
SEARCHES = [
    *((1024, count) for count in (1000, 8000, 100_000, 1_000_000)),
    *((bits, 100_000) for bits in (64, 128, 256, 512, 1000, 2048, 4096)),
]

_BATCH, _SINGLES, _SINGLE_CUES = 256, 20, 100
_LOAD, _NOISE = 0.06, 0.1


def runs(most_codes: int) -> list[Run]:
    """A run for each size of index, and a last one for the memory."""
    searches = [{"bits": bits, "count": count} for bits, count in SEARCHES if count <= most_codes]
    name = "{count:,} codes of {bits:,} bits"
    found = [Run(name.format(**each), search, each, seed=0) for each in searches]
    return [*found, Run("memory", memory, {"bits": 1024, "locations": 8000}, seed=0)]


def search(bits: int, count: int, seed: int) -> dict[str, Any]:
    """Time single and batched queries beside faiss."""
    rng = np.random.default_rng(seed)
    codes, queries = random_rows(count, bits, rng), random_rows(_BATCH, bits, rng)
    ours = HammingIndex(bits, threads=1)
    ours.add(codes)
    indexes: dict[str, Any] = {"ours": ours}
    if faiss := optional_peer("faiss"):
        faiss.omp_set_num_threads(1)
        indexes["faiss"] = faiss.IndexBinaryFlat(bits)
        indexes["faiss"].add(codes)
    singles = queries[: max(_SINGLES, 2_000_000 // count), None]
    row: dict[str, Any] = {"bits": bits, "codes": count}
    for mode, calls in {"single": singles, "batch": queries[None]}.items():
        actions = {name: each_call(index.search, calls, K) for name, index in indexes.items()}
        times = microseconds(actions, calls.shape[0] * calls.shape[1])
        row[f"{mode} µs"] = times["ours"]
        row[f"{mode}, times faiss"] = times["faiss"] / times["ours"] if faiss else None
    if faiss:
        row["same distances"] = np.array_equal(
            *(it.search(queries, K)[0] for it in indexes.values())
        )
    return row


def memory(bits: int, locations: int, seed: int) -> list[dict[str, Any]]:
    """Reads at a load of 0.06 with 10% noise, and writes, for a batch and for one at a time."""
    rng = np.random.default_rng(seed)
    stored = random_rows(round(_LOAD * locations), bits, rng)
    cues = noisy(stored, bits, _NOISE, rng)
    ours, blank = SDM(bits, locations, threads=1), SDM(bits, locations, threads=1)
    ours.write(stored)
    peers = torchhd_memories(stored, locations, (ours.design.active or 1) / locations)
    rows = []
    for mode, calls in {"single": cues[:_SINGLE_CUES, None], "batch": cues[None]}.items():
        signs = [as_signs(call) for call in calls] if peers else []
        actions = {
            "read, one pass": each_call(ours.read, calls, 1),
            "read, iterated": each_call(ours.read, calls),
            "write": each_call(blank.write, calls),
        }
        for name, peer in peers.items():
            actions[f"{name} read"] = each_call(peer.read, signs)
            actions[f"{name} write"] = each_call(lambda rows, it=peer: it.write(rows, rows), signs)
        times = microseconds(actions, calls.shape[0] * calls.shape[1])
        passes = {"read, iterated": ours.recall(np.concatenate(calls)).iterations.mean()}
        for task in ("read, one pass", "read, iterated", "write"):
            verb = task.partition(",")[0]
            ratios = {f"times {name}": times[f"{name} {verb}"] / times[task] for name in peers}
            row = {"task": f"{mode} {task}", "passes": passes.get(task, 1), "µs": times[task]}
            rows.append(row | ratios)
    return rows


def summarise(finished: list[Finished]) -> Iterator[Table]:
    """A table for search, and one for the memory."""
    yield Table(f"The nearest {K} codes", [run.value for run in finished[:-1]])
    yield Table(
        "The default memory: 8,000 locations of 1,024 bits",
        finished[-1].value,
        "torchhd makes one pass and never corrects a write. It activates as many locations as "
        "we do, or by its own default about 3.",
    )


def optional_peer(name: str) -> Any:
    """A peer's module, or None if it is not installed."""
    try:
        with needing(PEERS, "the comparison"):
            return import_module(name)
    except MissingExtraError as error:
        logging.getLogger(__name__).warning("Skipped %s: %s", name, error)
        return None


def torchhd_memories(stored: Packed, locations: int, share: float) -> dict[str, Any]:
    """Memories of torchhd's that hold the same patterns, if it is installed."""
    if not (torchhd := optional_peer("torchhd")):
        return {}
    import_module("torch").set_num_threads(1)
    signs = as_signs(stored)
    shape = locations, signs.shape[1], signs.shape[1]
    peers = {
        "torchhd": torchhd.memory.SparseDistributed(*shape, p=share),
        "torchhd's default": torchhd.memory.SparseDistributed(*shape),
    }
    for peer in peers.values():
        peer.write(signs, signs)
    return peers


def as_signs(rows: Packed) -> Any:
    """Packed bits as the tensor of -1 and 1 that torchhd takes."""
    return import_module("torch").from_numpy(np.unpackbits(rows, axis=1) * np.float32(2) - 1)
