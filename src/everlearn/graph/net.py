"""A graph's arrays, laid out in one block of memory.

A kernel that takes one block is called in a third of a microsecond, which matters when a whole
trial takes one. It also makes a graph's offspring a plain copy. Inside a kernel, `opened(block)`
gives an object with the same attributes as `Net`; it is one pointer, so parts pass it for free.
"""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model
from numpy.typing import NDArray

from everlearn.kernels.arrays import CACHE_LINE, aligned_zeros
from everlearn.kernels.internals import AttributeTemplate, populate_array
from everlearn.kernels.simd import VectorType

LANES = 16
SMALL = 32
"""Up to this many plain spiking neurons run in registers."""
ROW_STEP = 8
"""The length of a sparse row is a multiple of this."""

F32x32, F32x64 = VectorType(types.float32, SMALL), VectorType(types.float32, 64)

INPUT, SPIKING, TANH, RELU, SIGMOID, LINEAR = range(6)
FROZEN, HEBBIAN, TEMPORAL, OJA, REWARD, CHL, ACTOR, CRITIC = range(8)
NOBODY = -1

Block = NDArray[np.uint8]
Floats = NDArray[np.float32]
Record = Any
"""One row of `Net.head`, `Net.regions`, `Net.groups` and the like."""


def _record(whole: str, real: str = "") -> np.dtype[Any]:
    fields = [(name, "i8") for name in whole.split()] + [(name, "f4") for name in real.split()]
    return np.dtype(fields, align=True)


# What the model file fixes. These are derived from it, and never saved.
SETTINGS: dict[str, Any] = {
    "head": _record(
        "width depth inputs first_output outputs readout softmax on off listen upkeep always "
        "balanced plastic settle frozen stale acts",
        "window right wrong correction trace_decay ignition fatigue recovery tolerance power "
        "discount trace",
    ),
    "regions": _record(
        "first born capacity kind winners dimensions competes watched held normalize",
        "lowest highest noise adaptation adaptation_decay homeostasis low high soft_cap "
        "polar_decay polar_gain",
    ),
    # The edges from one region to another. `rows` is the index of its first row in `starts`.
    "groups": _record(
        "source target rows lag dense rule signed chemical prune broadcast",
        "rate baseline max_weight norm grow low high decay",
    ),
    "chemicals": _record("", "decay reward punishment"),
    "switches": _record("region regime", "above below"),
    "gains": np.float32,  # [regime, region]
    "leaks": np.float32,  # [regime, region]
    "baselines": np.float32,  # [regime, chemical]
    "lane_leaks": np.float32,
}
# Wiring and what has been learned. An edge is a slot whose weight is not zero.
LASTING: dict[str, Any] = {
    "life": _record("ticks trials rng_state"),
    "starts": np.uint32,
    "targets": np.uint32,  # Only sparse rows have these, and they come first in `weights`.
    "weights": np.float32,
    "signs": np.float32,
    "thresholds": np.float32,
    "axes": np.float32,  # [dimension, neuron]
    "alive": np.int64,
    "rates": np.float32,
    "answers_due": np.int64,  # how often each answer was the right one
    "senses": np.float64,  # the rows seen, then each input's mean, then each one's variance
    "scales": np.float64,  # see `acting`
}
# Neural state. Zero is rest, so that a reset clears one stretch of the block.
RUNNING: dict[str, Any] = {
    "modes": _record("regime ignited"),  # ignited is 1 + the region that holds the workspace
    "activity": np.float32,  # [tick % depth, neuron]
    "potentials": np.float32,
    "raised": np.float32,
    "recency": np.float32,  # ticks until the credit for the last firing runs out
    "traces": np.float32,
    "polarity": np.float32,  # [dimension, region]
    "fatigue": np.float32,
    "surplus": np.float32,  # each chemical's level above its baseline
    "eligibility": np.float32,  # a trace for each of `weights`
    "episode": np.float32,  # see `acting`
}
SCRATCH: dict[str, Any] = {
    "stimulus": np.float32,
    "tally": np.float32,
    "drive": np.float32,
    "spare": np.float32,
    "unsettled": np.float32,
    "levels": np.float32,
    "active": np.uint32,
    "square": np.float32,  # a small graph's weights as [source, target]
}
_FIELDS = {name: np.dtype(kind) for name, kind in (SETTINGS | LASTING | RUNNING | SCRATCH).items()}
_FIELDS["running"] = np.dtype(np.uint8)
_SINGLE = ("head", "life", "modes")
_STORED_IF_USED = ("senses", "scales", "eligibility", "episode")
_PLACES = {name: 2 * index for index, name in enumerate(_FIELDS)}


class Net:
    """Names for the parts of a block, which opens with the offset and length of each."""

    def __init__(self, block: Block) -> None:
        self.block = block
        index = block[: 16 * len(_FIELDS)].view(np.int64).reshape(-1, 2).tolist()
        self.arrays: dict[str, NDArray[Any]] = {
            name: block[start : start + length * kind.itemsize].view(kind)
            for (name, kind), (start, length) in zip(_FIELDS.items(), index, strict=True)
        }

    @classmethod
    def zeros(cls, lengths: Mapping[str, int]) -> "Net":
        """A blank block, given the length of each array."""
        places, end = {}, 16 * len(_FIELDS)
        for name, kind in list(_FIELDS.items())[:-1]:
            places[name] = (end + -end % CACHE_LINE, 1 if name in _SINGLE else lengths[name])
            end = places[name][0] + places[name][1] * kind.itemsize
        places["running"] = (places["modes"][0], places["stimulus"][0] - places["modes"][0])
        block = aligned_zeros(end + -end % CACHE_LINE, np.uint8)
        block[: 16 * len(_FIELDS)].view(np.int64)[:] = np.ravel(list(places.values()))
        return cls(block)

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        return self.arrays[name].view(np.recarray)[0] if name in _SINGLE else self.arrays[name]

    def stored(self) -> dict[str, NDArray[Any]]:
        """Views of all that a saved graph holds."""
        return {
            name: self.arrays[name].view(np.int64) if name in _SINGLE else self.arrays[name]
            for name in LASTING | RUNNING
            if name not in _STORED_IF_USED or len(self.arrays[name])
        }


class _NetType(types.Type):
    pass


_NET = _NetType("Net")
register_model(_NetType)(models.OpaqueModel)


def _array_type(name: str) -> Any:
    return types.Array(numba.from_dtype(_FIELDS[name]), 1, "C")


@intrinsic
def opened(typing: Any, block: Any) -> Any:
    """Inside a kernel, the `Net` of a block."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return context.make_array(block)(context, builder, values[0]).data

    return _NET(block), emit


@infer_getattr
class _NetAttributes(AttributeTemplate):
    key = _NetType

    def generic_resolve(self, net: Any, name: str) -> Any:
        return _array_type(name).dtype if name in _SINGLE else _array_type(name)


@lower_getattr_generic(_NetType)
def _attribute(context: Any, builder: Any, net: Any, block: Any, name: str) -> Any:
    kind, whole = _array_type(name), context.get_value_type(types.int64)
    index = builder.bitcast(block, whole.as_pointer())
    start, length = (builder.load(builder.gep(index, [whole(_PLACES[name] + i)])) for i in (0, 1))
    pointer = context.get_data_type(kind.dtype).as_pointer()
    data = builder.bitcast(builder.gep(block, [start]), pointer)
    if name in _SINGLE:
        return data
    array, size = context.make_array(kind)(context, builder), whole(_FIELDS[name].itemsize)
    populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()
