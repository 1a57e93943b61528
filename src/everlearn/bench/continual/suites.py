"""A suite for each experiment of the CMP paper."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import permutations
from pathlib import Path
from typing import Any

from everlearn.bench.continual import learners, protocol, summary
from everlearn.bench.continual.budgets import BUDGETS, Budget
from everlearn.bench.continual.learners import BIGRAM, CMP, DEPTH_LINE, STREAM, TRANSFORMER
from everlearn.core.errors import EverlearnError
from everlearn.jobs.experiments.results import Finished, View
from everlearn.jobs.experiments.runner import Run, Suite

COMPARED = "cmp", "cmp-unprotected", "naive", "ewc", "replay", "stream", "stream-fast"

_ORDERS = {"canonical": [0, 1, 2, 3, 4], "reverse": [4, 3, 2, 1, 0], "shuffled": [2, 0, 4, 1, 3]}
_WIDER = 2600 / 1024  # Appendix E

Recipe = tuple[str, dict[str, Any]]
"""A `module:factory`, and the options to call it with."""
Summary = Callable[[str, list[Finished]], Iterable[View]]


@dataclass(frozen=True)
class Plan:
    """What the user chose, from which each suite lays out its runs."""

    data: Path
    budget_name: str
    seeds: Sequence[int]
    domains: int | None = None
    device: str = "cpu"
    validation: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Options that replace the budget's, for each learner that takes them."""

    @property
    def budget(self) -> Budget:
        """What `budget_name` stands for."""
        return BUDGETS[self.budget_name]

    @property
    def note(self) -> str:
        """What a reader of the figures must know about how they were made."""
        changes = ", ".join(f"{name}={value}" for name, value in self.overrides.items())
        sentences = [f"The {self.budget_name} budget was changed by {changes}."] * bool(changes)
        sentences += ["Scores are on validation text."] * self.validation
        return " ".join([self.budget.note, *sentences])

    @cached_property
    def order(self) -> list[int]:
        """The first domains. Loading them here finds bad data before any work is done."""
        return list(range(len(protocol.load(self.data, self.validation))))[: self.domains]

    def cmp(self, **options: Any) -> Recipe:
        """CMP at the budget's settings, but for these options."""
        return CMP, self.budget.cmp | options

    def narrow(self, factory: str = CMP, **options: Any) -> Recipe:
        """The same at the budget's smaller width, for suites with many variants."""
        return factory, self.budget.cmp | {"r": self.budget.narrow_r} | options

    def recipe(self, name: str) -> Recipe:
        """A built-in learner by its short name, or a user's as `module:factory`."""
        built_in: dict[str, Recipe] = {
            "cmp": self.cmp(),
            "cmp-unprotected": self.cmp(protection=0),
            **{
                method: (TRANSFORMER, self.budget.transformer | {"method": method})
                for method in ("naive", "ewc", "replay")
            },
            "stream": (STREAM, {}),
            "stream-fast": (STREAM, {"preset": "fast"}),
            "bigram": (BIGRAM, {}),
        }
        if ":" not in name and name not in built_in:
            raise EverlearnError(
                f"unknown learner {name!r}; give module:factory, or one of {', '.join(built_in)}"
            )
        return built_in.get(name, (name, {}))

    def runs(
        self, name: str, recipe: Recipe, training_bytes: int, order: Sequence[int] | None = None
    ) -> list[Run]:
        """A run for each seed, or just one for a built-in learner that uses no chance."""
        factory, options = recipe
        wishes = ({} if self.device == "cpu" else {"device": self.device}) | dict(self.overrides)
        granted = {key: value for key, value in wishes.items() if learners.takes(factory, key)}
        settings = {
            "data": self.data,
            "order": list(order or self.order),
            "training_bytes": training_bytes,
            "passages": self.budget.passages,
            "validation": self.validation,
            "learner": factory,
            "options": options | granted,
            "source": learners.source_file(factory),
        }
        seeds = [None] if factory in (STREAM, BIGRAM) else self.seeds
        return [Run(name, protocol.measure, settings, seed) for seed in seeds]

    def suite(
        self, name: str, groups: Iterable[list[Run]], views: Summary = summary.views
    ) -> Suite:
        """The runs under one name. An override that no learner takes is an error."""
        runs = [run for group in groups for run in group]
        for option in self.overrides:
            if not any(option in run.settings["options"] for run in runs):
                raise EverlearnError(f"no learner in this suite takes the option {option!r}")
        return Suite(f"{name}-{self.budget_name}", runs, partial(views, self.note))


def compare(plan: Plan, names: Sequence[str]) -> Suite:
    """Table 3, for any learners."""
    size = plan.budget.large_bytes
    groups = [plan.runs(name, plan.recipe(name), size) for name in dict.fromkeys(names or COMPARED)]
    return plan.suite("compare", groups)


def replication(plan: Plan) -> Suite:
    """Table 2 and Appendix B."""
    size = plan.budget.small_bytes
    groups = [plan.runs(name, plan.recipe(name), size) for name in ("cmp", "stream")]
    return plan.suite("cmp-seeds", groups, partial(summary.views, each_seed=True))


def orders(plan: Plan) -> Suite:
    """Table 4, and every order of the same five domains for the stream model."""
    if len(plan.order) != len(_ORDERS["canonical"]):
        raise EverlearnError(f"the paper's orders are of five domains, not {len(plan.order)}")
    size, stream = plan.budget.small_bytes, plan.recipe("stream")
    named = [
        plan.runs(f"{learner}, {name}", plan.recipe(learner), size, order)
        for learner in ("cmp", "stream")
        for name, order in _ORDERS.items()
    ]
    every = [plan.runs(summary.EVERY_ORDER, stream, size, o) for o in permutations(plan.order)]
    return plan.suite("cmp-orders", named + every, summary.order_views)


def split_mnist(plan: Plan) -> Suite:
    """Table 5. Its undefined "dense (base)" is read as CMP without weight-protect."""
    recipes = {
        "cmp": plan.narrow(**plan.budget.mnist),
        "cmp-unprotected": plan.narrow(**plan.budget.mnist, protection=0),
        "stream": plan.recipe("stream"),
    }
    return _variants(plan, "cmp-mnist", recipes)


def depth(plan: Plan) -> Suite:
    """Appendices C and D."""
    recipes = {
        "depth line, 1 block": plan.narrow(DEPTH_LINE, blocks=1),
        "depth line, 3 blocks": plan.narrow(DEPTH_LINE, blocks=3),
        "depth line, 4 blocks": plan.narrow(DEPTH_LINE, blocks=4),
        "4 blocks, deepest shuffled": plan.narrow(DEPTH_LINE, blocks=4, shuffle_deepest=True),
        "4 blocks, k-WTA": plan.narrow(DEPTH_LINE, blocks=4, sparse_blocks=True),
        "cmp": plan.narrow(),
        "merge": plan.narrow(blocks=4),
        "merge, k-WTA": plan.narrow(blocks=4, sparse_blocks=True),
    }
    return _variants(plan, "cmp-depth", recipes)


def scale(plan: Plan) -> Suite:
    """Appendix E."""
    narrow, sizes = plan.budget.narrow_r, (plan.budget.small_bytes, plan.budget.large_bytes)
    groups = [
        plan.runs(f"r = {r}, {size:,} bytes", plan.cmp(r=r), size)
        for size in sizes
        for r in (narrow, round(narrow * _WIDER))
    ]
    return plan.suite("cmp-scale", groups)


def ablation(plan: Plan) -> Suite:
    """CMP without each term or weight-protect, and with the other reading of two open points."""
    from everlearn.cmp import TERMS

    recipes = {"cmp": plan.narrow(), "without protection": plan.narrow(protection=0)}
    recipes |= {
        "without memory": plan.narrow(without=["buffer", "register"]),
        "stepwise memory": plan.narrow(memory="stepwise"),
        "bigram table from zero": plan.narrow(bigram_start="zero"),
    }
    recipes |= {f"without {term}": plan.narrow(without=[term]) for term in TERMS}
    return _variants(plan, "cmp-ablation", recipes)


def _variants(plan: Plan, name: str, recipes: Mapping[str, Recipe]) -> Suite:
    size = plan.budget.large_bytes
    return plan.suite(name, [plan.runs(label, recipe, size) for label, recipe in recipes.items()])
