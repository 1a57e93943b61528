"""Seeded damage to bytes, JSON values and arrays.

FUZZ_ROUNDS multiplies how many cases are tried, and FUZZ_SEED chooses others.
"""

import json
import os
from random import Random

import numpy as np

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))

_ODD_VALUES = [
    *(None, True, "", "x", [], [[]], [None], {}, {"x": 1}),
    *(-1, 0, 1, 2, 0.5, 1 << 16, 1 << 31, 1 << 40, 1 << 63, 10**30, 1e308, float("nan")),
    float("inf"),
]
_ODD_BYTES = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\"',;\t\\{}[]=.-: "),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\\ud800", "²٣\u2028".encode()),
    *(b"NaN", b"nan", b"inf", b"null", b"1e999", b"-0", b"9" * 5000, b"[" * 2000, b"__label__"),
]


def chance_for(name):
    return Random(f"{name} {SEED}")


def damaged_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        length = chance.choice([0, 1, 1, 4, 30, len(data)])
        data[at : at + length] = chance.choice(
            [b"", chance.randbytes(min(length, 8)), data[other : other + 30]]
            + [chance.choice(_ODD_BYTES)] * 3
        )
    return bytes(data)


def damaged_value(value, chance):
    """A copy with one part replaced, dropped or repeated."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        copy = value.copy()
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        how = chance.random()
        if how < 0.08:
            del copy[key]
        elif how < 0.16 and isinstance(value, list):
            copy.append(value[key])
        else:
            copy[key] = damaged_value(value[key], chance)
        return copy
    if isinstance(value, int | float) and chance.random() < 0.4:
        return chance.choice([value + 1, value - 1, 2 * value, value // 2, -value])
    return chance.choice(_ODD_VALUES)


def damaged_array(array, chance):
    """A copy of the same type, with another length or other contents."""
    how = chance.random()
    if array.dtype == np.uint8 and array.tobytes().startswith(b"["):
        try:
            value = damaged_value(json.loads(array.tobytes()), chance)
            return np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8)
        except ValueError:
            pass
    if how < 0.25 or not array.size:
        shape = list(array.shape) or [1]
        axis = chance.randrange(len(shape))
        length = shape[axis]
        shape[axis] = chance.choice([0, 1, max(length - 1, 0), length + 1, length // 2, 2 * length])
        return np.resize(array, shape)
    copy = array.copy()
    limits = (np.finfo if array.dtype.kind == "f" else np.iinfo)(array.dtype)
    odd = [0, 1, 2, 100, limits.max, limits.min, limits.max // 2, -1 if limits.min else 3]
    cells = copy.reshape(-1)
    if how < 0.45:
        cells[:] = chance.choice(odd)
    elif how < 0.6 and array.dtype.kind != "f":
        cells.view(np.uint8)[:] = np.frombuffer(chance.randbytes(array.nbytes), np.uint8)
    else:
        cells[chance.randrange(len(cells))] = chance.choice(odd)
    return copy
