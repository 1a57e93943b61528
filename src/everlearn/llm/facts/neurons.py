"""Growing a neuron for each token of an answer, with no backward pass."""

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
_REPAIRS = 40
_ROWS_AT_ONCE = 8192


class Grower:
    """Finds the residual direction that makes a token the likeliest, from the unembedding alone."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        norm, head = backbone.final_norm, backbone.head
        # Asked of the norm itself, since families differ in whether it centres and how it scales.
        signs = torch.ones(head.shape[1], dtype=head.dtype, device=head.device)
        signs[::2] = -1
        with torch.no_grad():
            self._scale = ((norm(signs) - norm(-signs)) * signs / 2).float()
            self._centres = torch.allclose(norm(signs + 1), norm(signs), atol=0.05)
        mean, moment = torch.zeros_like(self._scale), torch.zeros_like(self._scale).diag()
        for rows in map(self._features, head.split(_ROWS_AT_ONCE)):
            mean += rows.sum(0) / len(head)
            moment += rows.T @ rows / len(head)
        scatter = (moment - torch.outer(mean, mean)).double()
        ridge = scatter.diagonal().mean() * torch.ones_like(mean).diag()
        self._mean, self._inverse = mean, torch.linalg.inv(scatter + ridge).float()

    def grow(self, prompt: str, answer: str) -> Neurons:
        """One pass over the sentence checks the neurons. The last writes a closing full stop."""
        backbone = self._backbone
        known = backbone.encode(prompt)
        tokens = backbone.continuation(prompt, f" {answer}") + backbone.encode(".", start=False)[-1:]
        if len(tokens) > LONGEST_ANSWER + 1:
            raise EverlearnError(f"the answer has {len(tokens) - 1} tokens; the limit is {LONGEST_ANSWER}")
        known = known[len(tokens) - backbone.context_length :]
        wanted, values = torch.tensor(tokens, device=backbone.device), self.values(tokens)
        logits = list[torch.Tensor]()
        streams = backbone.watch(
            backbone.structure.final_norm,
            lambda: logits.append(backbone.forward(known + tokens[:-1], last=len(tokens), firing=values)[0]),
        )[-len(tokens) :]
        winners = logits[0].argmax(1)
        for _ in range(_REPAIRS):
            if not (wrong := winners != wanted).any():
                return Neurons(tokens, values)
            # Rarely, a token has a near twin that wins. Step away from the twin.
            apart = self._features(backbone.head[wanted]) - self._features(backbone.head[winners])
            step = torch.nn.functional.normalize(apart @ self._inverse) * _LONGEST_STEP / 2
            values = within(values + within(step, _LONGEST_STEP) * wrong[:, None], _LONGEST_VALUE)
            fired = streams + streams.norm(dim=1, keepdim=True) * values
            winners = (backbone.final_norm(fired.to(backbone.head.dtype)) @ backbone.head.T).argmax(1)
        raise EverlearnError(f"this model cannot be made to write {answer!r}")

    def values(self, tokens: list[int]) -> torch.Tensor:
        directions = (self._features(self._backbone.head[tokens]) - self._mean) @ self._inverse
        return torch.nn.functional.normalize(directions) * _LONGEST_STEP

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
