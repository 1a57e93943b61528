"""The stream model's arithmetic, one byte at a time in plain Python and NumPy.

It works on the arrays of a model's snapshot, and shares only constants with the kernels.
"""

import re

import numpy as np

from everlearn.kernels import rules
from everlearn.stream import kernels, lines, readout, router, state
from everlearn.stream.contexts import Store

WORD = re.compile(rb"[A-Za-z\x80-\xff]+")


def scramble(value):
    return (value ^ value >> 32) * 0x9E3779B97F4A7C15 % 2**64


def bind(left, right):
    return scramble((scramble(left) + right) % 2**64)


def word_code(word):
    code = 0
    for letter in word.lower():
        code = scramble((code + letter) % 2**64)
    return code


def key_of(context, before):
    if not context.words:
        far, near = divmod(int.from_bytes(before[max(0, len(before) - context.order) :]), 2**64)
        return bind(bind(far, 1), near)
    words = [0, 0, *map(word_code, WORD.findall(before)[-2:])]
    inside = WORD.fullmatch(before[-1:])
    near, far = (words[-1], words[-2]) if inside else (int.from_bytes(before[-1:]), words[-1])
    return bind(bind(far if context.words == 2 else 0, 1), near)


def keys_of(context, before, byte):
    key = key_of(context, before)
    return key, key if context.store == Store.NARROW else bind(key, byte >> 4)


def gram_cell(before, length):
    return bind(int.from_bytes(before[-length:]), 0) >> (64 - router.CELL_BITS)


def rough_log2(values):
    mantissas, exponents = np.frexp(values)
    return exponents + 2 * mantissas - 2


def rough_exp2(values):
    return 2 ** np.floor(values) * (1 + values % 1)


def count_in(row, nibble):
    if row[nibble] == 255:
        row -= row // 2
    row[nibble] += 1


class Line:
    """The line that a key addresses in a hashed table."""

    def __init__(self, table, key):
        rest, bits = key * len(table) % 2**64, len(table).bit_length() - 1
        cells = table[key >> (64 - bits)]
        self.tags, self.symbols, self.counts = cells[:32].view("<u2"), cells[32:48], cells[48:]
        self.tag = rest >> 48 | 1
        self.owned = [cell for cell in range(16) if self.counts[cell] and self._matches(cell)]

    def _matches(self, cell):
        known = f"{self.tags[cell]:016b}".rstrip("0")[:-1]
        return f"{self.tag:016b}".startswith(known)

    def by_symbol(self):
        return np.bincount(self.symbols[self.owned], self.counts[self.owned], 256).reshape(16, 16)

    def write(self, symbol, chance):
        """Return whether the context had other successors."""
        matches = [cell for cell in self.owned if self.symbols[cell] == symbol]
        if usable := matches or list(np.flatnonzero(self.counts == 0)):
            cell = usable[0]
            if chance <= lines.STEP_ODDS[self.counts[cell]]:
                if self.counts[cell] == 255:
                    self.counts[self.owned] -= self.counts[self.owned] // 2
                self.counts[cell] += 1
            self.tags[cell], self.symbols[cell] = self.tag, symbol
        else:
            in_turn = [(chance + step) % 16 for step in range(16)]
            weak = [cell for cell in in_turn if self.counts[cell] == 1]
            if len(weak) < lines.LEAST_SINGLETONS and chance >> 12 < lines.AGING_ODDS:
                self.counts[chance >> 4 & 15] -= self.counts[chance >> 4 & 15] // 2
            if chance >> 8 & 15 < len(weak) * lines.ADMISSION_ODDS:
                self.tags[weak[0]], self.symbols[weak[0]] = self.tag, symbol
        return self.owned != matches


class Reference:
    def __init__(self, model):
        self.arrays = {name: array.copy() for name, array in model._parts.arrays().items()}
        self.preset, self.clock = model._parts.preset, model.bytes_learned
        self.adapt = model.adapt

    def table(self, regime, index):
        return self.arrays[f"tables.{0 if self.preset.contexts[index].shared else regime}.{index}"]

    def dense_rows(self, regime, index, before, byte):
        first = 17 * int.from_bytes(before[-1:]) * self.preset.contexts[index].order
        return self.table(regime, index)[first], self.table(regime, index)[first + 1 + (byte >> 4)]

    def write(self, text, regime):
        """Write one block at the start of a stream."""
        for at in range(len(text)):
            for length in (4, 1, 2, 3) if (at + 1) % router.OPENING_EVERY == 0 else (4,):
                self.arrays["router.counts"][gram_cell(text[:at], length), regime] += 1
        contested = set()
        for index, context in enumerate(self.preset.contexts):
            halves = {Store.BUFFER: (), Store.NARROW: (1,)}.get(context.store, (0, 1))
            for half, (at, byte) in ((half, pair) for half in halves for pair in enumerate(text)):
                if context.store == Store.DENSE:
                    count_in(
                        self.dense_rows(regime, index, text[:at], byte)[half],
                        divmod(byte, 16)[half],
                    )
                elif context.parent < 0 or (context.parent, at) in contested:
                    line = Line(self.table(regime, index), keys_of(context, text[:at], byte)[half])
                    if line.write(
                        byte if half else byte & 0xF0, scramble(scramble(self.clock + at)) >> 48
                    ):
                        contested.add((index, at))

    def routes(self, text):
        """For each byte, the regimes that predict it and the share of each, the likeliest last."""
        totals = self.arrays["router.totals"]
        scales = (1 / np.maximum(totals, 1)).astype(np.float32)
        smallness = np.maximum(scales * np.float32(router.FULL_PRIOR_BYTES), 1)
        belief = (
            rough_log2(smallness.astype(float)) * -router.SMALL_REGIME_PENALTY * router.BELIEF_UNIT
        ).astype(int)
        unseen = float(np.float32(router.UNSEEN))
        for at in range(len(text)):
            counts = self.arrays["router.counts"][gram_cell(text[:at], 4)]
            likelihood = (counts * scales.astype(float) + unseen).astype(np.float32).astype(float)
            gain = (rough_log2(likelihood) - rough_log2(unseen)) * router.BELIEF_UNIT
            span = at > 0 if at < router.SETTLED else router.STRIDE * (at % router.STRIDE == 0)
            belief += (gain.astype(int) - (belief >> router.MEMORY_BITS)) * span
            ranked = (belief | 0xFF) - np.arange(len(belief))
            winner, *others = np.argsort(-ranked)
            lead = (ranked[winner] - ranked[others[0]]) if others else np.inf
            lead *= router.TEMPERING / router.BELIEF_UNIT
            if lead < self.preset.doubt * (1 if self.adapt else state.BULK_DOUBT):
                trust = 1 / (1 + rough_exp2(-lead))
                yield [(others[0], 1 - trust), (winner, trust)]
            else:
                yield [(winner, 1)]

    def long_term_rows(self, regime, index, before, byte):
        context = self.preset.contexts[index]
        if context.store == Store.DENSE:
            return self.dense_rows(regime, index, before, byte)
        high, low = (
            Line(self.table(regime, index), key).by_symbol()
            for key in keys_of(context, before, byte)
        )
        return np.minimum(high.sum(axis=1), 255), np.minimum(low[byte >> 4], 255)

    def buffer_rows(self, buffer, index, before, byte):
        rows = []
        for key, nibble in zip(
            keys_of(self.preset.contexts[index], before, byte), divmod(byte, 16), strict=True
        ):
            place, tag = (index, key >> (64 - state.BUFFER_BITS)), key >> (49 - state.BUFFER_BITS)
            if buffer.get(place, [None])[0] != tag:
                buffer[place] = tag, np.zeros(16, int)
            rows.append(buffer[place][1].copy())
            if self.adapt:
                count_in(buffer[place][1], nibble)
        return rows

    def inputs(self, rows, half, age):
        """The indexes of the weights in use, [context, input], and their inputs, [..., nibble]."""
        contexts = self.preset.contexts
        empty = sum(
            c.store != Store.BUFFER and not row.any() for c, row in zip(contexts, rows, strict=True)
        )
        gate = readout.GATES - 1 if age < readout.OPENING else min(empty, readout.GATES - 2)
        shape = readout.GATES, 2, len(contexts), readout.AMOUNTS, readout.VARIETIES, readout.INPUTS
        estimate, synapses, inputs = np.full(16, 1 / 16), [], []
        for index, row in enumerate(np.array(rows, float)):
            variety = np.count_nonzero(row)
            escape = readout.ESCAPE * max(variety, 1)
            refined = (row + escape * estimate) / (row.sum() + escape)
            moved = rough_log2(refined + readout.FLOOR) - rough_log2(estimate + readout.FLOOR)
            inputs.append([moved, rough_log2(row + 1), row > 0])
            amount = min(int(rough_log2(max(row.sum(), 1)) * 1.1 + 0.3 + 1e-6), readout.AMOUNTS - 1)
            spread = np.searchsorted([1, 2, 4], variety)
            synapses.append(
                np.ravel_multi_index((gate, half, index, amount, spread, range(3)), shape)
            )
            estimate = refined
        return np.array(synapses), np.array(inputs)

    def correct(self, regime, synapses, inputs, error):
        weights, protection = (
            self.arrays[f"readout.{name}"][regime] for name in ("weights", "protection")
        )
        delta = inputs @ error
        protection[synapses] = np.minimum(
            protection[synapses] + rules.PROTECTION_GAIN * delta**2, rules.MOST_PROTECTION
        )
        weights[synapses] += readout.RATES[:3] * delta / np.sqrt(1 + protection[synapses])

    def surprise(self, text, training_regime=None):
        """Bits for each byte. The weights of `training_regime` are corrected after each tile."""
        buffer, bits, corrections, slots = {}, [], [], 0
        for at, (byte, guesses) in enumerate(zip(text, self.routes(text), strict=True)):
            buffered = {
                index: self.buffer_rows(buffer, index, text[:at], byte)
                for index, context in enumerate(self.preset.contexts)
                if context.store == Store.BUFFER
            }
            blend = 0
            for regime, share in guesses:
                rows = [
                    buffered.get(index) or self.long_term_rows(regime, index, text[:at], byte)
                    for index in range(len(self.preset.contexts))
                ]
                for half, nibble in enumerate(divmod(byte, 16)):
                    synapses, inputs = self.inputs([pair[half] for pair in rows], half, at)
                    odds = rough_exp2(
                        np.tensordot(self.arrays["readout.weights"][regime][synapses], inputs)
                    )
                    share *= odds[nibble] / odds.sum()
                    if (
                        regime == training_regime
                        and odds[nibble] / odds.sum() <= readout.WELL_PREDICTED
                    ):
                        corrections.append(
                            (synapses, inputs, np.eye(16)[nibble] - odds / odds.sum())
                        )
                blend, slots = blend + share, slots + 1
                while corrections and (
                    slots % state.TILE == 0 or (at, regime) == (len(text) - 1, guesses[-1][0])
                ):
                    self.correct(training_regime, *corrections.pop(0))
            uniform_share = kernels.UNIFORM_SHARES[min(at, state.MAX_AGE)]
            bits.append(-np.log2((1 - uniform_share) * blend + uniform_share / 256))
        return np.array(bits)
