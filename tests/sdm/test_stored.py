"""Files written in each format version still open, and still mean the same, on any processor.

If this fails, a change has altered what stored arrays mean, and needs a new format version and a
migration. `MEMORIES` says what each file was taught. Encoders were fitted to `VECTORS`.
"""

import hashlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from everlearn.sdm import SDM, Committee, Encoder, HammingIndex, Hierarchy, SequenceMemory
from everlearn.sdm.encoders import METHODS


def fixed_bytes(name, *shape):
    """NumPy's random streams may change between versions."""
    return np.frombuffer(hashlib.shake_128(name).digest(np.prod(shape)), np.uint8).reshape(shape)


KEYS, DATA = fixed_bytes(b"rows", 2, 4, 16)
CUES = KEYS ^ np.uint8([1, 0] * 8)
VECTORS = fixed_bytes(b"vectors", 256, 4) / 128 - 1

MEMORIES = {
    "fixed": (lambda: SDM(128, 200), [KEYS, DATA], lambda it: it.read(CUES)),
    "selected": (lambda: SDM(128, 200, activation="selected"), [DATA], lambda it: it.read(DATA)),
    "allocated": (lambda: SDM(128, None), [KEYS, DATA], lambda it: it.read(CUES)),
    "committee": (
        lambda: Committee([128, 128], 128, locations=None),
        [[DATA, KEYS], DATA],
        lambda it: it.read([None, CUES]),
    ),
    "hierarchy": (
        lambda: Hierarchy([128, 128], locations=None),
        [[KEYS, DATA]],
        lambda it: it.read([CUES, None])[1],
    ),
    "sequences": (
        lambda: SequenceMemory(128),
        [np.vstack([KEYS[:2], DATA])],
        lambda it: it.complete(KEYS[:2]),
    ),
}
CODES = {
    "k-wta": "000800000100000008",
    "fista": "000004000800001000",
    "threshold": "d03040",
    "simhash": "622832b997c5a7ba89",
    "sparse-projection": "c9e83c761fc37275cb",
    "semantic": "60791a9993c5e72e2a",
    "product": "4c64d390d86dd324f1",
    "whitening": "622832b997c5e7ba8b",
    "hopfield": "622832b997c5a7ba89",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", MEMORIES)
def test_a_stored_memory_recalls_as_a_new_one_does(name, stored):
    make, lesson, probe = MEMORIES[name]
    new = make()
    new.write(*lesson)
    assert np.array_equal(probe(type(new).load(stored / name)), DATA)
    assert np.array_equal(probe(new), DATA)


def test_a_stored_index_keeps_its_ids(stored):
    index = HammingIndex.load(stored / "index")
    distances, ids = index.search(CUES, 1)
    assert (distances.ravel().tolist(), ids.ravel().tolist()) == ([8] * 4, [7, -1, 2**40, 3])
    assert index.add(DATA[0]) == 2**40 + 1


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_encoder_gives_the_same_codes(method, stored):
    assert Encoder.load(stored / method).encode(VECTORS[:3]).tobytes().hex() == CODES[method]


def test_kernels_without_avx_512_give_the_same_results():
    script = """
import hashlib, numpy as np
from everlearn.sdm import SDM
rows = np.random.default_rng(0).integers(0, 256, (300, 75), np.uint8)
memory = SDM(600, 9000)
memory.write(rows)
cues = rows ^ np.uint8(8)
found = [memory.read(cues, 1), memory.read(cues[0]), memory._snapshot().arrays["echo.counters"]]
print([hashlib.sha256(each).hexdigest() for each in found])
"""
    native, portable = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
        for settings in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert portable == native
