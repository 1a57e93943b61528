"""The leaky terms of Eq. 6, where c[t] = decay * c[t - 1] + gain * z[t].

The gain is sqrt(1 - decay ** 2), so that c has about unit length, as every other code does.
The terms are linear in z. So each distinct code's logits are filtered forwards in time, and the
errors backwards, and no c is ever formed. A GPU filters a chunk of time by one matrix product.
"""

from functools import cache

import torch
from torch import Tensor

from everlearn.cmp import loops

DECAYS = 0.5, 0.8, 0.9, 0.97
"""The paper gives no rates. Its parameter counts imply that there are four."""

REACH = 512
"""After this many bytes, the slowest integrator keeps less than a float's rounding error."""

_CHUNK = 128


def add_logits(logits: Tensor, by_code: Tensor, code_at: Tensor) -> None:
    """Add the leaky terms to `logits` (windows, time, 256).

    `by_code` (decays, codes, 256) is each code times each integrator's weights, and `code_at`
    (windows, time) names the code at each position.
    """
    if loops.can_take(logits):
        loops.filter_forwards(*loops.arrays(by_code, code_at, *_at_rest(logits), logits))
        return
    state, by_code = None, by_code.transpose(0, 1)
    for span in _chunks(code_at):
        ids = code_at[:, span]
        matrix, carry = _filter(ids.shape[1], logits.device, logits.dtype)
        inputs = by_code.index_select(0, ids.flatten()).unflatten(0, ids.shape)
        if state is not None:
            inputs[:, 0].addcmul_(state, carry)
        outputs = matrix.expand(len(ids), -1, -1).bmm(inputs.flatten(1, 2))
        logits[:, span] += outputs[:, : ids.shape[1]]
        state = outputs[:, ids.shape[1] :]


def errors_by_code(errors: Tensor, code_at: Tensor, codes: int) -> Tensor:
    """The transpose of `add_logits`: the error that each code answers for, in each integrator."""
    by_code = errors.new_zeros(len(DECAYS), codes, errors.shape[2])
    if loops.can_take(errors):
        loops.filter_backwards(*loops.arrays(errors, code_at, *_at_rest(errors), by_code))
        return by_code
    totals = by_code.transpose(0, 1)
    later = errors.new_zeros(len(errors), *totals.shape[1:])
    for span in reversed(_chunks(code_at)):
        ids = code_at[:, span]
        matrix, carry = _filter(ids.shape[1], errors.device, errors.dtype)
        shares = matrix.T.expand(len(ids), -1, -1).bmm(torch.cat([errors[:, span], later], 1))
        shares = shares.view(*ids.shape, *totals.shape[1:])
        totals.index_add_(0, ids.flatten(), shares.flatten(0, 1))
        later = shares[:, 0] * carry
    return by_code


def _at_rest(like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The decays, the gains, and an empty state for each window."""
    decays = like.new_tensor(DECAYS)
    return decays, (1 - decays**2).sqrt(), like.new_zeros(len(like), len(DECAYS), like.shape[2])


def _chunks(code_at: Tensor) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, code_at.shape[1], _CHUNK)]


@cache
def _filter(length: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A matrix from inputs (time, decay) to their sum at each time, then each integrator's state.

    With it comes the factor that turns the previous chunk's state into more of the first input.
    """
    decays, time = torch.tensor(DECAYS, dtype=torch.float64), torch.arange(length)
    age = (time[:, None] - time)[:, :, None]
    gains = (1 - decays**2).sqrt()
    response = gains * decays ** age.clamp(min=0) * (age >= 0)
    states = response[-1] * torch.eye(len(DECAYS))[:, None]
    matrix, carry = torch.cat([response, states]).flatten(1), (decays / gains)[:, None]
    return matrix.to(device, dtype), carry.to(device, dtype)
