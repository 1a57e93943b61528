"""One pass through CMP (Eq. 2 and 5-6), and the local updates that follow it (Eq. 7-8 and 10).

Weights are fixed during a pass. So a term is computed once for each distinct pair or triple of
bytes, and is updated from the sum of the errors at all the positions that share it. Only the leaky
terms and a recurrent memory differ at every position.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from everlearn.cmp import leaky
from everlearn.cmp.binding import Codebook, Encoding, Tensors
from everlearn.cmp.blocks import Stack
from everlearn.cmp.codes import Codes, sum_rows, winners
from everlearn.cmp.memory import WRITE_RATES, Tier, promote
from everlearn.cmp.recurrence import Recurrence
from everlearn.cmp.settings import BYTES, Settings
from everlearn.cmp.tensors import LEAKY


class Pass:
    """The activity that one batch causes.

    A recurrent memory runs on from each window into the next, unless they are `separate`. It does
    not see the first `skipped` positions of a lone window, which it has read before.
    """

    def __init__(
        self,
        settings: Settings,
        tensors: Tensors,
        encoding: Encoding,
        stack: Stack | None,
        separate: bool,
        skipped: int,
    ) -> None:
        self._settings, self._tensors = settings, tensors
        self._encoding, self._stack, self._skipped = encoding, stack, skipped
        fine, coarse = encoding.fine, encoding.coarse
        self._tiers = {
            name: Tier(*(tensors[f"{role}.{name}"] for role in ("slots", "matches", "threshold")))
            for name in settings.slots
        }
        self._recurrence = None
        if settings.recurrent:
            rows = encoding.pair_at[:, skipped:]
            self._recurrence = Recurrence(
                self._tiers, fine, rows if separate else rows.reshape(1, -1)
            )
        self._stepwise = {} if self._recurrence else self._tiers
        self._similarity = {name: fine.times(tier.slots) for name, tier in self._stepwise.items()}
        self._attention = {
            name: tier.attend(self._similarity[name]) for name, tier in self._stepwise.items()
        }
        self._by_pair: dict[str, Codes] = {"code": fine} if settings.uses("code") else {}
        self._by_pair |= stack.lower_codes() if stack else {}
        self._by_triple: dict[str, Codes] = {}
        if coarse is not None and settings.uses("hierarchy"):
            self._by_triple["hierarchy"] = coarse
        if coarse is not None and settings.uses("prediction"):
            negated = (-coarse).times(tensors["predictor.weights"])
            self._residual = fine.select(encoding.pair_of).add_to(negated)
            self._by_triple["prediction"] = winners(self._residual, settings.k)  # Eq. 5

    def logits(self) -> Tensor:
        """Eq. 6, as (windows, time, 256)."""
        encoding, readout = self._encoding, self._readout
        by_pair = readout("bias").repeat(len(encoding.fine), 1)
        if self._settings.uses("bigram"):
            by_pair += readout("bigram").index_select(0, encoding.last_byte)
        for name, codes in self._by_pair.items():
            by_pair += codes.times(readout(name))
        for name, tier in self._stepwise.items():
            by_pair.addmm_(self._attention[name], tier.slots.T @ readout(name))
        by_triple = by_pair.index_select(0, encoding.pair_of)
        for name, codes in self._by_triple.items():
            by_triple += codes.times(readout(name))
        at = encoding.triple_at
        logits = by_triple.index_select(0, at.flatten()).unflatten(0, at.shape)
        if self._recurrence:
            read = logits[:, self._skipped :].view(-1, BYTES)
            self._recurrence.add_logits(read, {name: readout(name) for name in self._tiers})
        if self._settings.uses("leaky"):
            by_code = torch.stack([encoding.fine.times(readout(name)) for name in LEAKY])
            leaky.add_logits(logits, by_code, encoding.pair_at)
        return logits

    def learn(self, targets: Tensor, throttles: dict[str, float]) -> None:
        """Change every part by its own rule. `throttles` is Eq. 10's factor for each readout."""
        errors = self.logits().softmax(2).neg_()
        errors.scatter_add_(2, targets[:, :, None], errors.new_ones(*targets.shape, 1))  # Eq. 7
        rate = self._settings.rate / targets.numel()
        if self._stack:
            self._stack.learn(errors, rate)
        for name, change in self._readout_changes(errors):
            self._readout(name).add_(change, alpha=rate * throttles[name])
        self._learn_prediction(rate)
        self._write_memory(errors.dtype)

    def keep_slots(self) -> None:
        """Leave a recurrent memory as these windows left it."""
        if self._recurrence:
            self._recurrence.keep()

    def _readout(self, name: str) -> Tensor:
        return self._tensors[f"readout.{name}"]

    def _readout_changes(self, errors: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Eq. 8's sum of input times error, for each readout."""
        encoding = self._encoding
        by_triple, by_pair = encoding.sum_errors(errors)
        yield "bias", by_pair.sum(0)
        if self._settings.uses("bigram"):
            yield "bigram", sum_rows(by_pair, encoding.last_byte, BYTES)
        for name, codes in self._by_pair.items():
            yield name, codes.outer(by_pair)
        for name, tier in self._stepwise.items():
            yield name, tier.slots @ (self._attention[name].T @ by_pair)
        if self._recurrence:
            yield from self._recurrence.changes(errors.flatten(0, 1))
        for name, codes in self._by_triple.items():
            yield name, codes.outer(by_triple)
        if self._settings.uses("leaky"):
            by_code = leaky.errors_by_code(errors, encoding.pair_at, len(encoding.fine))
            for name, shares in zip(LEAKY, by_code, strict=True):
                yield name, encoding.fine.outer(shares)

    def _learn_prediction(self, rate: float) -> None:
        """F follows the delta rule on its own error, z - hF, and never sees the readout's."""
        coarse = self._encoding.coarse
        if coarse is not None and self._settings.uses("prediction"):
            counts = self._encoding.triple_at.flatten().bincount()
            change = coarse.outer(self._residual, counts)
            self._tensors["predictor.weights"].add_(change, alpha=rate)

    def _write_memory(self, dtype: torch.dtype) -> None:
        counts = self._encoding.pair_at.flatten().bincount().to(dtype)
        for name, tier in self._stepwise.items():
            tier.write(self._encoding.fine, self._similarity[name], counts, WRITE_RATES[name])
        self.keep_slots()
        if len(self._stepwise) == len(WRITE_RATES):
            promote(self._tiers["buffer"], self._tiers["register"])


def passes(
    settings: Settings,
    tensors: Tensors,
    windows: Tensor,
    batch: int,
    separate: bool = False,
    skipped: int = 0,
) -> Iterator[Pass]:
    """A pass for each `batch` of windows, made only once the one before it has been dealt with."""
    batches = [slice(start, start + batch) for start in range(0, len(windows), batch)]
    if settings.blocks:
        for rows in batches:
            stack = Stack(settings, tensors, windows[rows])
            yield Pass(settings, tensors, stack.encode(), stack, separate, skipped)
    else:
        codebook = Codebook(settings, tensors, windows)
        for rows in batches:
            yield Pass(settings, tensors, codebook.encode(rows), None, separate, skipped)
