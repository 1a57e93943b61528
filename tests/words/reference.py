"""The word model in plain Python, from the textbook's definitions, with no hashing or tables."""

import math
import re
from collections import Counter, defaultdict

_LETTER = (
    "(?![\u00d7\u00f7\u037e\u0589\u060c\u061b\u061f\u06d4\u0964\u0965])"
    "[A-Za-z\u00c0-\u0dff\u10a0-\u10ff\u1200-\u135f\u1e00-\u1fff\u200c\u200d]"
)
_INDENT = r"(?: (?= |\Z))*"
_TOKEN = re.compile(rf" ?(?:(?:{_LETTER})+|[0-9]+|\n{_INDENT}|[^ ])| {_INDENT}", re.DOTALL)


def split(text):
    tokens = []
    for token in _TOKEN.findall(text.decode(errors="surrogateescape")):
        rest = token.encode(errors="surrogateescape")
        while rest:
            cut = 64
            while cut < len(rest) and cut > 61 and rest[cut] & 0xC0 == 0x80:
                cut -= 1
            tokens.append(rest[:cut])
            rest = rest[cut:]
    return tokens


class KneserNey:
    def __init__(self, order, start, sequences):
        self.order = order
        self.counts = {order: Counter()}
        for sequence in sequences:
            padded = [start] * (order - 1) + list(sequence)
            self.counts[order].update(zip(*(padded[n:] for n in range(order)), strict=False))
        for n in range(order - 1, 0, -1):
            self.counts[n] = Counter(longer[1:] for longer in self.counts[n + 1])
        self.discounts = {n: discounts(counts) for n, counts in self.counts.items()}
        self.totals, self.spare = Counter(), defaultdict(float)
        for n, counts in self.counts.items():
            for ngram, count in counts.items():
                self.totals[ngram[:-1]] += count
                self.spare[ngram[:-1]] += self.discounts[n][min(count, 3)]

    def probability(self, context, token, if_unknown):
        context = tuple(context)[-(self.order - 1) :]
        result = 0 if (token,) in self.counts[1] else if_unknown
        for n in range(1, len(context) + 2):
            history = context[len(context) - n + 1 :]
            if total := self.totals[history]:
                count = self.counts[n][(*history, token)]
                own = count - self.discounts[n][min(count, 3)]
                result = (own + self.spare[history] * result) / total
        return result


def discounts(counts):
    seen = Counter(counts.values())
    if all(seen[n] for n in (1, 2, 3, 4)):
        y = seen[1] / (seen[1] + 2 * seen[2])
        found = [n - (n + 1) * y * seen[n + 1] / seen[n] for n in (1, 2, 3)]
        if min(found) >= 0.05:
            return [0, *found]
    return [0, 0.5, 1, 1.5]


class Reference:
    def __init__(self, order, sources):
        self.words = KneserNey(order, b"\n", map(split, sources))
        self.letters = KneserNey(4, "start", ([*word, "end"] for (word,) in self.words.counts[1]))

    def score(self, text):
        history, bits = [b"\n"], 0
        for token in split(text):
            bits -= math.log2(self.words.probability(history[-4:], token, 1))
            if (token,) not in self.words.counts[1]:
                spelled = ["start"] * 3
                for symbol in [*token, "end"]:
                    bits -= math.log2(self.letters.probability(spelled, symbol, 1 / 257))
                    spelled.append(symbol)
            history.append(token)
        return bits / max(len(text), 1)
