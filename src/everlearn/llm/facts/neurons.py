"""Values in closed form: what to add to the residual stream to make a token the likeliest."""

import functools

import torch

from everlearn.core.errors import EverlearnError
from everlearn.llm.facts.locks import within
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.generation import Neurons

LONGEST_ANSWER = 64
"""In tokens."""

# In units of the residual stream's length.
_LONGEST_STEP, _LONGEST_VALUE = 10.0, 30.0
_UNCLIPPED = 1e6
"""A step is as long as lock 1 allows."""
_MOST_STEPS = 20
_ROWS_AT_ONCE = 8192


class Grower:
    """Finds what to add to the residual stream to make a token the likeliest, whatever it held.

    That depends on the final norm and the unembedding alone, so a write runs no block.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        norm, head = backbone.final_norm, backbone.head
        # Asked of the norm itself, since families differ in whether it centres and how it scales.
        signs = torch.ones(head.shape[1], dtype=head.dtype, device=head.device)
        signs[::2] = -1
        with torch.no_grad():
            self._scale = ((norm(signs) - norm(-signs)) * signs / 2).float()
            self._offsets = self._logits(norm(0 * signs)[None])
            self._logits_of_nothing = self._logits(0 * signs[None])
            self._centres = torch.allclose(norm(signs + 1), norm(signs), atol=0.05)
        mean, moment, squares = 0 * self._scale, 0 * self._scale.diag(), []
        for rows in map(self._features, head.split(_ROWS_AT_ONCE)):
            mean += rows.sum(0) / len(head)
            moment += rows.T @ rows / len(head)
            squares.append(rows.square().sum(1))
        scatter = (moment - torch.outer(mean, mean)).double()
        ridge = scatter.diagonal().mean() * torch.ones_like(mean).diag()
        self._mean, self._inverse = mean, torch.linalg.inv(scatter + ridge).float()
        self._squares, self._known = torch.cat(squares), dict[int, torch.Tensor]()

    def grow(self, prompt: str, answer: str) -> Neurons:
        """A neuron for each token. One more writes a full stop, or "17" could go on as "170"."""
        tokens = self._backbone.continuation(prompt, f" {answer}")
        if len(tokens) > LONGEST_ANSWER:
            raise EverlearnError(
                f"the answer has {len(tokens)} tokens; the limit is {LONGEST_ANSWER}"
            )
        if self._backbone.tokenizer.unk_token_id in tokens:
            raise EverlearnError(f"the model's tokenizer cannot spell {answer!r:.80}")
        tokens += self._backbone.encode(".", start=False)[-1:]
        return Neurons(tokens, self.values(tokens))

    def values(self, tokens: list[int]) -> torch.Tensor:
        """A row for each token, in units of the residual stream's length."""
        if new := sorted(set(tokens) - self._known.keys()):
            self._known.update(zip(new, self._solved(new), strict=True))
        return torch.stack([self._known[token] for token in tokens])

    def _solved(self, tokens: list[int]) -> torch.Tensor:
        head = self._backbone.head
        wanted, away = self._features(head[tokens]), self._mean
        values, unsure = torch.zeros_like(wanted), torch.ones_like(wanted[:, :1])
        for _ in range(_MOST_STEPS):
            step = within((wanted - away) @ self._inverse * _UNCLIPPED, _LONGEST_STEP)
            values = within(values + step * unsure, _LONGEST_VALUE)
            margins, rivals = self._worst_margins(tokens, wanted, values)
            if not (unsure := (margins <= 0)[:, None]).any():
                return values
            away = self._features(head[rivals])  # Rarely, a token has a near twin.
        spelled = self._backbone.decode([tokens[int(margins.argmin())]])
        raise EverlearnError(f"this model cannot be made to write {spelled!r}")

    def _worst_margins(
        self, tokens: list[int], wanted: torch.Tensor, values: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each token's least lead over any rival, if the stream points straight at that rival."""
        products = self._logits(torch.cat([values, wanted]) * self._scale) - self._logits_of_nothing
        pushes, overlaps = products.split(len(tokens))
        own = torch.arange(len(tokens)), tokens
        distances = (self._squares[tokens, None] + self._squares - 2 * overlaps).clamp(min=0).sqrt()
        unit = values.shape[1] ** 0.5 / (values.norm(dim=1, keepdim=True) + 1)
        margins = (
            unit * (pushes[own][:, None] - pushes - distances)
            + self._offsets.T[tokens]
            - self._offsets
        )
        margins[own] = torch.inf
        least = margins.min(1)
        return least.values, least.indices

    def _logits(self, rows: torch.Tensor) -> torch.Tensor:
        return self._backbone.model.get_output_embeddings()(
            rows.to(self._backbone.head.dtype)
        ).float()

    def listed(self, chains: list[Neurons]) -> Neurons:
        """Several answers as one, with commas between them."""
        comma = self._backbone.encode(",", start=False)[-1:]
        tokens, values = list[int](), list[torch.Tensor]()
        for chain in chains[:-1]:
            tokens += chain.tokens[:-1] + comma
            values += [chain.values[:-1], self.values(comma)]
        return Neurons(tokens + chains[-1].tokens, torch.cat([*values, chains[-1].values]))

    def _features(self, rows: torch.Tensor) -> torch.Tensor:
        scaled = rows.float() * self._scale
        return scaled - scaled.mean(1, keepdim=True) if self._centres else scaled


grower_for = functools.lru_cache(maxsize=1)(Grower)
