"""Sparse products and leaky filters as compiled loops. A GPU does both as dense products."""

from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from everlearn.kernels.jit import kernel, part

Array = NDArray[Any]


def can_take(tensor: Tensor) -> bool:
    """Whether these loops can work on a tensor where it is."""
    return tensor.is_cpu


def arrays(*tensors: Tensor) -> list[Array]:
    """Tensors as the loops want them. Those that are contiguous share their memory."""
    return [each.contiguous().numpy() for each in tensors]


@part
def add_scaled(total: Array, weight: float, row: Array) -> None:
    """total += weight * row"""
    for place in range(len(total)):
        total[place] += weight * row[place]


@part
def code_times(units: Array, values: Array, table: Array, total: Array) -> None:
    """total = code @ table. Four rows at a time save loads and stores of the total."""
    fours = len(units) // 4 * 4
    for place in range(len(total)):
        total[place] = 0
    for at in range(0, fours, 4):
        a, b = table[units[at]], table[units[at + 1]]
        c, d = table[units[at + 2]], table[units[at + 3]]
        p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
        for place in range(len(total)):
            total[place] += (p * a[place] + q * b[place]) + (r * c[place] + s * d[place])
    for at in range(fours, len(units)):
        add_scaled(total, values[at], table[units[at]])


@kernel
def times(units: Array, values: Array, table: Array, totals: Array) -> None:
    """totals = codes @ table"""
    for row in range(len(units)):
        code_times(units[row], values[row], table, totals[row])


@kernel
def outer(units: Array, values: Array, errors: Array, totals: Array) -> None:
    """totals += codes.T @ errors"""
    for row in range(len(units)):
        for at in range(units.shape[1]):
            add_scaled(totals[units[row, at]], values[row, at], errors[row])


@kernel
def filter_forwards(
    by_code: Array, code_at: Array, decays: Array, gains: Array, states: Array, logits: Array
) -> None:
    """`leaky.add_logits`. `states` is zero, with a row for each window and integrator."""
    for window in range(len(code_at)):
        for time, code in enumerate(code_at[window]):
            total = logits[window, time]
            for number, decay in enumerate(decays):
                state, given, gain = states[window, number], by_code[number, code], gains[number]
                for byte in range(len(state)):
                    state[byte] = decay * state[byte] + gain * given[byte]
                    total[byte] += state[byte]


@kernel
def filter_backwards(
    errors: Array, code_at: Array, decays: Array, gains: Array, states: Array, by_code: Array
) -> None:
    """The transpose of `filter_forwards`."""
    for window in range(len(code_at)):
        for time in range(code_at.shape[1] - 1, -1, -1):
            code, given = code_at[window, time], errors[window, time]
            for number, decay in enumerate(decays):
                state, total, gain = states[window, number], by_code[number, code], gains[number]
                for byte in range(len(state)):
                    state[byte] = decay * state[byte] + given[byte]
                    total[byte] += gain * state[byte]
