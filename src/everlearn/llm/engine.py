"""All that needs the language model: writing facts, generating with them, and consolidating."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from everlearn.core.errors import EverlearnError, ModelFileError
from everlearn.llm.adapters import shadow
from everlearn.llm.adapters.consolidation import InterruptedRoundError, Round, run_round, vet
from everlearn.llm.adapters.export import save_adapter, save_merged
from everlearn.llm.conversation import Heard
from everlearn.llm.errors import ContextLengthError
from everlearn.llm.facts.book import FEED_FORWARD, KEYED, NEGATIVE, TOP_K, WEIGHTS, Fact, Verdict
from everlearn.llm.facts.feed_forward import circuit_of, writer_for
from everlearn.llm.facts.neurons import grower_for
from everlearn.llm.facts.writer import Write, Writer, stored_neurons
from everlearn.llm.model.backbone import Patch, load_backbone
from everlearn.llm.model.circuit import Circuit, Run
from everlearn.llm.model.generation import Generation, Neurons
from everlearn.llm.sampling import Sampling
from everlearn.llm.settings import FeedForward, TopK
from everlearn.llm.stores import Stores
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.messages import Message, before_last_turn, text_of

if TYPE_CHECKING:
    from everlearn.llm.facts.top_k import Delta

_MOST_LISTED = 5
_NEAREST_ROLES = {"developer": "system", "tool": "user", "function": "user"}
_LONGEST_TOKEN = 64
"""In characters. A longer text than this allows is refused before it is tokenised."""


class Engine:
    """One folder's use of a model, which other folders may share."""

    def __init__(self, memory: Stores, name: str, device: str | None) -> None:
        self._memory, self._training = memory, threading.Lock()
        self._vetting = threading.Lock()
        self.backbone, database = load_backbone(name, device), memory.database
        with database.transaction(write=True):
            if database.get("fingerprint") not in (None, self.backbone.fingerprint):
                raise ModelFileError(
                    f"{database.folder} was taught with the model {database.get('model')}, and "
                    f"{name} has other weights; open it with that model, or use another folder"
                )
            database.set("fingerprint", self.backbone.fingerprint)
            database.set("model", name)

    def prepare(self, user: str, said: Statement, rule: FeedForward | TopK | None) -> Write:
        """What a rule would store for a statement. Nothing changes until that is committed."""
        book, gate = self._memory.book, self._memory.gate
        if rule is None:
            return Writer(self.backbone, gate).keyed(said)
        if isinstance(rule, TopK):
            return self._top_k(user, said, rule, 1)
        with self._vetted(user):
            twin, adapter = book.twin(user, said, FEED_FORWARD), self._adapter(user)
            earlier = book.arrays(twin) if twin else None
        return writer_for(self.backbone).prepare(gate, said, rule, adapter, earlier)

    def prepare_negative(self, user: str, said: Statement) -> Write:
        """As `prepare`, for the paper's rule with its sign reversed."""
        rule = self._memory.settings.rule
        return self._top_k(user, said, rule if isinstance(rule, TopK) else TopK(), -1)

    def deltas(self, user: str) -> list[tuple[Fact, "Delta"]]:
        """The user's facts that the top-K rule wrote, each with its change to the weights."""
        book = self._memory.book
        return [(e, book.arrays(e)) for e in book.all(user) if e.rule in (TOP_K, NEGATIVE)]

    def complete(self, user: str, prompt: str, sampling: Sampling) -> Generation:
        """The continuation of a text, with all that the user has taught."""
        backbone, memory = self.backbone, self._memory
        asked = backbone.template.last_user_turn(prompt)
        with self._vetted(user):
            patches, circuit = self._weights(user)
            facts = _answering(memory.book.judge(user, asked or prompt))[-1:]
            neurons = self._neurons(facts)
        # A neuron's token brings its own space.
        tokens = self._encoded(
            prompt.rstrip(" ") if neurons or circuit else prompt, start=not asked
        )
        if len(tokens) >= backbone.context_length:
            raise self._too_long()
        return Generation(backbone, tokens, sampling, patches, neurons, run=self._runs(circuit))

    def reply(self, heard: Heard, sampling: Sampling) -> tuple[Generation, list[Fact]]:
        """The reply, with the adapter that is active now, and the facts that it will state."""
        memory, template = self._memory, self.backbone.template
        with self._vetted(heard.user):
            facts = [
                each for each in _answering(heard.verdicts) if memory.book.get(heard.user, each.id)
            ]
            (patches, circuit), neurons = self._weights(heard.user), self._neurons(facts)
        turns = [_plain(each) for each in heard.messages]
        reserved = min(sampling.max_tokens, self.backbone.context_length // 4)
        # Give up old turns first, and then the weakest memories.
        for kept, shown in _cuts(turns, 0 if neurons else len(heard.notes) + len(heard.recalled)):
            text = template.render(before_last_turn(kept, heard.briefing(shown)))
            tokens = self._encoded(text, start=template.is_plain)
            if len(tokens) + reserved <= self.backbone.context_length:
                break
        if len(tokens) >= self.backbone.context_length:
            raise self._too_long()
        sampling = replace(sampling, stop=(*sampling.stop, *template.stops))
        # A name in an earlier turn or in a memory is not what this turn asks about.
        before = text.rpartition(turns[-1]["content"].strip() or " ")[0] if circuit else ""
        runs = self._runs(circuit, len(self._encoded(before, start=template.is_plain)) - 1)
        generation = Generation(
            self.backbone, tokens, sampling, patches, neurons, only_neurons=True, run=runs
        )
        return generation, facts

    def check_length(self, messages: Sequence[Message]) -> None:
        """Refuse, before anything is stored, what no dropping of old turns could fit."""
        *_, (shortest, _) = _cuts([_plain(each) for each in messages], 0)
        if (
            len(self._encoded(self.backbone.template.render(shortest)))
            >= self.backbone.context_length
        ):
            raise self._too_long()

    def consolidate(self, user: str, check: Callable[[], object]) -> list[Round]:
        """Run rounds until nothing is left. One that is overtaken by a change starts again."""
        rounds = list[Round]()

        def next_round(episodes: bool) -> Round | None:
            while True:
                with suppress(InterruptedRoundError):
                    return run_round(self._memory, self.backbone, user, check, episodes)

        with self._training:
            vet(self._memory, self.backbone, user)
            while result := next_round(episodes=False):
                rounds.append(result)
            if not rounds:  # With nothing new, what was refused gets another chance.
                with self._memory.changing(user):
                    self._memory.versions.reconsider(user)
                while result := next_round(episodes=False):
                    rounds.append(result)
            if result := next_round(episodes=True):
                rounds.append(result)
        return rounds

    def export(self, user: str, folder: Path, merged: bool) -> None:
        """Write the user's adapter, or a whole checkpoint with all that is in their weights."""
        versions = self._memory.versions
        with self._vetted(user):
            active, (patches, circuit) = versions.active(user), self._weights(user)
            adapter = versions.files(active) if active else None
            learned, facts = versions.learned(active), self._memory.book.all(user)
        if merged and (patches or circuit):
            save_merged(folder, self.backbone, patches, circuit)
        elif adapter:
            save_adapter(folder, adapter)
        else:
            advice = "export their neurons merged" if circuit else "consolidate first"
            raise EverlearnError(f"user {user!r} has no adapter in use; {advice}")
        missing = [e for e in facts if e.id not in learned and (e.rule == KEYED or not merged)]
        if missing:
            logging.getLogger(__name__).warning(
                "The export lacks %d of the %d facts, such as %r. Consolidate, and export again",
                *(len(missing), len(facts), missing[0].text),
            )

    @contextmanager
    def _vetted(self, user: str) -> Iterator[None]:
        """A transaction in which the user's adapter, if any, is one that the guard has passed."""
        versions = self._memory.versions
        while True:
            with self._memory.database.transaction(user):
                if (active := versions.active(user)) is None or versions.refusal(active) == "":
                    yield
                    return
            with self._vetting:
                vet(self._memory, self.backbone, user)

    def _weights(self, user: str) -> tuple[list[Patch], Circuit | None]:
        """Immutable, so a reply that holds them is untouched by a swap or a write."""
        deltas, circuit = self._memory.database.cached(
            user, WEIGHTS, lambda: (self._top_k_patch(user), self._circuit(user))
        )
        return [patch for patch in (self._adapter(user), deltas) if patch], circuit

    def _adapter(self, user: str) -> Patch:
        versions = self._memory.versions
        loaded: dict[int | None, Patch] = self._memory.database.cached(user, "adapter", dict)
        if (active := versions.active(user)) not in loaded:
            loaded.clear()
            loaded[active] = (
                shadow.as_patch(versions.files(active), self.backbone.device) if active else {}
            )
        return loaded[active]

    def _circuit(self, user: str) -> Circuit | None:
        book = self._memory.book
        facts = [(each, book.arrays(each)) for each in book.all(user) if each.rule == FEED_FORWARD]
        return circuit_of(self.backbone, facts) if facts else None

    def _runs(self, circuit: Circuit | None, ignored: int = 0) -> Callable[[], Run | None]:
        return lambda: Run(circuit, self.backbone.layout, ignored) if circuit else None

    def _top_k(self, user: str, said: Statement, rule: TopK, sign: int) -> Write:
        from everlearn.llm.facts import top_k

        with self._memory.database.transaction(user):
            earlier = [delta for _, delta in self.deltas(user)]
        return top_k.prepare(self.backbone, self._memory.gate, said, rule, earlier, sign)

    def _top_k_patch(self, user: str) -> Patch:
        if not (deltas := [delta for _, delta in self.deltas(user)]):
            return {}
        from everlearn.llm.facts import top_k

        return top_k.as_patch(self.backbone, deltas)

    def _neurons(self, facts: Sequence[Fact]) -> Neurons | None:
        chains = [stored_neurons(self._memory.book.arrays(each), self.backbone) for each in facts]
        return (
            grower_for(self.backbone).listed(chains)
            if len(chains) > 1
            else next(iter(chains), None)
        )

    def _encoded(self, text: str, start: bool = True) -> list[int]:
        limit = _LONGEST_TOKEN * self.backbone.context_length
        return self.backbone.encode(text[-limit:], start=start)

    def _too_long(self) -> EverlearnError:
        limit = self.backbone.context_length
        return ContextLengthError(
            f"the prompt does not fit the model's context of {limit:,} tokens"
        )


def _answering(verdicts: Sequence[Verdict]) -> list[Fact]:
    """The fact that is asked for, or all its fellows if it has several answers. Oldest first."""
    opened = [verdict.fact for verdict in verdicts if verdict.is_open]
    claims = [claim_of(fact) for fact in opened]
    best = claims[0] if claims else None
    if best is None or best.exclusive or not best.content:
        return opened[:1]
    fellows = [
        fact
        for fact, claim in zip(opened, claims, strict=True)
        if claim and claim.about == best.about
    ]
    return [*sorted(fellows[1:], key=lambda fact: fact.id)[1 - _MOST_LISTED :], opened[0]]


def _plain(message: Message) -> dict[str, str]:
    role: str = message["role"]
    return {"role": _NEAREST_ROLES.get(role, role), "content": text_of(message)}


def _cuts(turns: list[dict[str, str]], memories: int) -> list[tuple[list[dict[str, str]], int]]:
    """Ever shorter prompts: each keeps half as many turns, and at last fewer memories."""
    system = turns[: turns[0]["role"] == "system" and len(turns) > 1]
    starts = [at for at, turn in enumerate(turns) if turn["role"] == "user" and at] or [len(system)]
    cuts = [turns]
    while starts:
        starts = starts[len(starts) // 2 :]
        cuts.append(system + turns[starts[0] :])
        starts = starts[1:] if len(starts) == 1 else starts
    return [
        *((cut, memories) for cut in cuts),
        *((cuts[-1], shown) for shown in range(memories - 1, -1, -1)),
    ]
