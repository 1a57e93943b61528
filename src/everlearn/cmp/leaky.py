"""The leaky terms of Eq. 6, where c[t] = decay * c[t - 1] + gain * z[t].

The gain is sqrt(1 - decay ** 2), so that c has about unit length, as every other code does.
The terms are linear in z. So each distinct code's logits are filtered forwards in time, and the
errors backwards, and no c is ever formed. A chunk of time is filtered by one matrix product.
"""

from functools import cache

import torch
from torch import Tensor

DECAYS = 0.5, 0.8, 0.9, 0.97
"""The paper gives no rates. Its parameter counts imply that there are four."""

REACH = 512
"""After this many bytes, the slowest integrator keeps less than a float's rounding error."""

# A processor is limited by arithmetic, which grows with the chunk, and a GPU by kernel launches.
# With few windows, a processor too spends its time on calls, so a chunk has a least size in all.
_CPU_CHUNK, _GPU_CHUNK = 4, 128
_LEAST_POSITIONS = 32


def add_logits(logits: Tensor, by_code: Tensor, code_at: Tensor) -> None:
    """Add the leaky terms to `logits` (windows, time, 256).

    `by_code` (codes, decays, 256) is each code times each integrator's weights, and `code_at`
    (windows, time) names the code at each position.
    """
    state = None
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
    totals = errors.new_zeros(codes, len(DECAYS), errors.shape[2])
    later = errors.new_zeros(len(errors), *totals.shape[1:])
    for span in reversed(_chunks(code_at)):
        ids = code_at[:, span]
        matrix, carry = _filter(ids.shape[1], errors.device, errors.dtype)
        shares = matrix.T.expand(len(ids), -1, -1).bmm(torch.cat([errors[:, span], later], 1))
        shares = shares.view(*ids.shape, *totals.shape[1:])
        totals.index_add_(0, ids.flatten(), shares.flatten(0, 1))
        later = shares[:, 0] * carry
    return totals


def _chunks(code_at: Tensor) -> list[slice]:
    size = max(_CPU_CHUNK, _LEAST_POSITIONS // len(code_at)) if code_at.is_cpu else _GPU_CHUNK
    return [slice(start, start + size) for start in range(0, code_at.shape[1], size)]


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
