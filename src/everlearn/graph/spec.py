"""What a model file may say. Every mechanism is off unless it is asked for."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MOST_NEURONS = 10_000_000
MOST_TICKS = 1_000_000
_MOST_PARTS = 1000
# Sources and outputs of a ridge readout, whose sums then take 128 MiB and 2 GiB.
_RIDGE_BY_DEFAULT, _RIDGE_AT_MOST = 4096, 16_384
LARGEST = 1e6
"""No setting, weight or activity goes beyond this size, so that sums stay finite."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_range(value: Any) -> Any:
    return [value, value] if isinstance(value, int | float) else value


Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Amount = Annotated[float, Field(ge=0, le=LARGEST)]
Positive = Annotated[float, Field(gt=0, le=LARGEST)]
Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(ge=1, le=MOST_NEURONS)]
Ticks = Annotated[int, Field(ge=1, le=MOST_TICKS)]
Names = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]
Range = Annotated[list[Number], BeforeValidator(_as_range), Field(min_length=2, max_length=2)]


class Table(BaseModel):
    """One table of the file. A misspelt key is an error, and not a mechanism left off."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Adaptation(Table):
    """Activity raises a neuron's own threshold, which then decays."""

    strength: Number = 0.1
    decay: Share = 0.9


class Homeostasis(Table):
    """Thresholds move to keep firing rates within a band."""

    rate: Amount = 0.01
    low: Share = 0.05
    high: Share = 0.30
    soft_cap: Amount = 2.0


class Polarization(Table):
    """A slow average of a region's activity that biases its neurons."""

    dimensions: Annotated[int, Field(ge=1, le=16)] = 2
    decay: Share = 0.95
    gain: Number = 1.0


class Region(Table):
    """A named group of neurons of one kind."""

    size: Annotated[int, Field(ge=0, le=MOST_NEURONS)]
    max_size: Size | None = None
    role: Literal["input", "hidden", "output"] = "hidden"
    kind: Literal["spiking", "rate"] = "spiking"
    activation: Literal["tanh", "relu", "sigmoid", "linear"] = "tanh"
    threshold: Range | None = None
    inhibitory: Share = 0.0
    leak: Share = 0.0
    noise: Amount = 0.0
    winners: Size | None = None
    adaptation: Adaptation | None = None
    homeostasis: Homeostasis | None = None
    polarization: Polarization | None = None
    normalize: bool = False

    @property
    def capacity(self) -> int:
        """The neurons that it has room for."""
        return self.max_size or self.size


class Edges(Table):
    """The connections from some regions to others, and their learning rule."""

    sources: Names = Field(alias="from")
    targets: Names = Field(alias="to")
    pattern: Literal["random", "one_to_one"] = "random"
    density: Share = 1.0
    offset: Annotated[int, Field(ge=-MOST_NEURONS, le=MOST_NEURONS)] = 0
    weight: Range | None = None
    radius: Amount | None = None
    mirror: str | None = None
    delay: Annotated[int, Field(ge=1, le=10_000)] = 1
    broadcast: bool = False
    rule: Literal["hebbian", "temporal", "oja", "reward", "chl", "actor", "critic"] | None = None
    rate: Number = 0.01
    decay: Share = 0.0
    baseline: Share = 0.0
    chemical: str | None = None
    max_weight: Positive = 2.0
    norm: Positive | None = None
    prune: bool = False
    grow: Share = 0.0


class Chemical(Table):
    """A global level that scales learning rates."""

    baseline: Number = 0.0
    decay: Share = 0.99
    reward: Number = 0.0
    punishment: Number = 0.0


class Workspace(Table):
    """Regions that compete to be latched and broadcast."""

    regions: Names
    ignition: Amount = 0.3
    fatigue: Share = 0.02
    recovery: Share = 0.02
    settle: Annotated[int, Field(ge=0, le=1000)] = 0
    tolerance: Amount = 0.001


class Regime(Table):
    """Values that replace the model's own while it is in force."""

    gain: dict[str, Number] = Field(default_factory=dict)
    leak: dict[str, Share] = Field(default_factory=dict)
    chemistry: dict[str, Number] = Field(default_factory=dict)


class Switch(Table):
    """Enters a regime when a region's mean activity is in a range."""

    region: str
    above: Number = -LARGEST
    below: Number = LARGEST
    regime: str


class Controller(Table):
    """Regimes, and the rules that switch between them."""

    regimes: dict[str, Regime]
    rules: list[Switch]


class Readout(Table):
    """How the output is trained on labelled data."""

    kind: Literal["softmax", "regression", "chl"] = "softmax"
    rule: Literal["ridge", "delta"] | None = None
    penalty: Positive | None = None
    warmup: Annotated[int, Field(ge=0, le=MOST_TICKS)] | None = None
    rate: Positive | None = None
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    ticks: Ticks | None = None
    scale: bool = True


class Trial(Table):
    """How a question is shown, and when its answer is taken."""

    on: Ticks = 20
    off: Annotated[int, Field(ge=0, le=MOST_TICKS)] = 80
    listen: Ticks | None = None
    clock: bool = True
    sequence: Annotated[int, Field(ge=1, le=64)] = 1


class Reward(Table):
    """What answers earn, and how credit reaches back in time."""

    when: Literal["error", "always"] = "error"
    right: Amount = 2.0
    wrong: Amount = 1.0
    correction: Amount = 0.1
    balanced: bool = True
    window: Ticks | None = None
    discount: Share = 0.98
    trace: Share = 0.85


class Plasticity(Table):
    """What the local rules share."""

    upkeep: Annotated[int, Field(ge=0, le=MOST_TICKS)] = 100
    trace_decay: Share = 0.9


class Probe(Table):
    """The sequences and the ablation of a test of memory."""

    without: str | None = None
    classes: Annotated[int, Field(ge=2, le=1000)] | None = None
    prefix: Annotated[int, Field(ge=1, le=1000)] = 3
    tail: Annotated[int, Field(ge=1, le=1000)] = 10
    noise: Amount = 0.05


class Spec(Table):
    """A whole model file."""

    seed: Annotated[int, Field(ge=0)] = 0
    regions: dict[str, Region]
    edges: dict[str, Edges] = Field(default_factory=dict)
    chemistry: dict[str, Chemical] = Field(default_factory=dict)
    workspace: Workspace | None = None
    controller: Controller | None = None
    readout: Readout | None = None
    trial: Trial = Trial()
    reward: Reward = Reward()
    plasticity: Plasticity = Plasticity()
    probe: Probe = Probe()

    def with_role(self, role: str) -> list[str]:
        """The names of such regions, in the file's order."""
        return [name for name, region in self.regions.items() if region.role == role]

    def size_of(self, role: str) -> int:
        """The neurons that such regions have room for."""
        return sum(self.regions[name].capacity for name in self.with_role(role))

    @property
    def ordered(self) -> list[str]:
        """The regions in the order in which their neurons are numbered."""
        return [name for role in ("input", "hidden", "output") for name in self.with_role(role)]

    def reads_out(self, name: str) -> bool:
        """Whether a region is a linear readout, which sees the activity of its own tick."""
        linear = self.readout is not None and self.readout.kind != "chl"
        return linear and self.regions[name].role == "output"

    @property
    def readout_sources(self) -> int:
        """How many numbers a linear readout is given on each tick."""
        tables = [edges for edges in self.edges.values() if any(map(self.reads_out, edges.targets))]
        return sum(self.regions[name].capacity for edges in tables for name in edges.sources)

    @property
    def readout_rule(self) -> str | None:
        """Which of "ridge", "delta" and "chl" trains the readout."""
        if self.readout is None or self.readout.kind == "chl":
            return "chl" if self.readout else None
        fits = 0 < self.readout_sources <= _RIDGE_BY_DEFAULT - self.size_of("output")
        return self.readout.rule or ("ridge" if fits and not self.readout.rate else "delta")

    @property
    def acts(self) -> bool:
        """Whether the graph learns from delayed reward."""
        return any(edges.rule == "actor" for edges in self.edges.values())

    @property
    def hears_rewards(self) -> bool:
        """Whether a reward can change anything."""
        rewarded = any(edges.rule == "reward" for edges in self.edges.values())
        return self.acts or rewarded or bool(self.chemistry)

    def as_table(self) -> dict[str, Any]:
        """The file's contents as they were given, which JSON can hold."""
        return self.model_dump(by_alias=True, exclude_unset=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field, problem in self._problems():
            raise ValueError(f"{field}: {problem}")
        return self

    def _problems(self) -> Iterator[tuple[str, str]]:
        if not self.with_role("hidden") and not self.with_role("output"):
            yield "regions", "needs a hidden or an output region"
        if len(self.with_role("output")) > 1:
            yield "regions", 'only one region may have role = "output"'
        if self.readout and not (self.with_role("input") and self.with_role("output")):
            yield "readout", "needs an input region and an output region"
        pairs = sum(len(edges.sources) * len(edges.targets) for edges in self.edges.values())
        if max(len(self.regions), pairs) > _MOST_PARTS:
            yield "regions", f"at most {_MOST_PARTS:,} of them, and as many connected pairs"
        contrastive = any(edges.rule == "chl" for edges in self.edges.values())
        if contrastive != (self.readout is not None and self.readout.kind == "chl"):
            yield "readout.kind", 'a "chl" readout and edges with rule = "chl" go together'
        if (self.trial.listen or 0) > self.trial.off:
            yield "trial.listen", f"cannot be more than the {self.trial.off} ticks of trial.off"
        for name, region in self.regions.items():
            for key, problem in self._region_problems(name, region):
                yield f"regions.{name}.{key}", problem
        for name, edges in self.edges.items():
            for key, problem in self._edge_problems(edges):
                yield f"edges.{name}.{key}", problem
        yield from self._learning_problems()
        hidden = self.with_role("hidden")
        if self.workspace:
            yield from _unknown("workspace.regions", self.workspace.regions, hidden)
        if self.controller:
            regimes = self.controller.regimes
            for name, regime in regimes.items():
                place = f"controller.regimes.{name}"
                yield from _unknown(f"{place}.gain", regime.gain, hidden)
                yield from _unknown(f"{place}.leak", regime.leak, hidden)
                yield from _unknown(f"{place}.chemistry", regime.chemistry, self.chemistry)
            for index, rule in enumerate(self.controller.rules):
                place = f"controller.rules.{index}"
                yield from _unknown(f"{place}.region", [rule.region], self.regions)
                yield from _unknown(f"{place}.regime", [rule.regime], ["default", *regimes])

    def _learning_problems(self) -> Iterator[tuple[str, str]]:
        if self.readout and self.readout.kind == "chl" and self.readout.rule:
            yield "readout.rule", "CHL is a rule of its own"
        if self.readout and self.readout_rule == "ridge":
            if self.readout.rate:
                yield "readout.rate", 'needs rule = "delta"'
            if not 0 < self.readout_sources <= _RIDGE_AT_MOST - self.size_of("output"):
                yield "readout.rule", f"ridge takes 1 to {_RIDGE_AT_MOST:,} sources and outputs"
        elif self.readout and self.readout.penalty:
            yield "readout.penalty", 'needs rule = "ridge"'
        if not self.trial.off and self.trial.sequence > 1:
            yield "trial.sequence", "needs silent ticks: trial.off cannot be 0"
        if self.acts and self.trial.off:
            yield "trial.off", "must be 0, since an actor answers at once"
        if len({n for e in self.edges.values() if e.rule == "critic" for n in e.targets}) > 1:
            yield "regions", "only one of them may be a critic"

    def _region_problems(self, name: str, region: Region) -> Iterator[tuple[str, str]]:
        given, spiking = region.model_fields_set, region.kind == "spiking"
        if region.normalize and region.role != "input":
            yield "normalize", 'needs role = "input"'
        if region.role == "input" or self.reads_out(name):
            for key in sorted(given - {"size", "role", "kind", "inhibitory", "normalize"}):
                yield key, "has no effect on an input region or a readout"
        if not region.capacity:
            yield "size", "must be at least 1, unless max_size lets the region grow"
        if region.max_size and (region.role != "hidden" or not spiking):
            yield "max_size", "only hidden spiking regions grow"
        if region.capacity < region.size:
            yield "max_size", f"cannot be less than the size, {region.size}"
        if spiking and "activation" in given:
            yield "activation", 'needs kind = "rate"'
        if region.winners and not spiking and region.activation != "relu":
            yield "winners", "needs spiking or relu neurons"
        if region.threshold and region.threshold[0] > region.threshold[1]:
            yield "threshold", "must be [lowest, highest]"
        if self.readout and self.readout.kind == "chl" and region.role == "output" and spiking:
            yield "kind", 'CHL needs kind = "rate"'

    def _edge_problems(self, edges: Edges) -> Iterator[tuple[str, str]]:
        yield from _unknown("from", edges.sources, self.regions)
        yield from _unknown("to", edges.targets, self.regions)
        yield from _unknown("chemical", filter(None, [edges.chemical]), self.chemistry)
        yield from _unknown("mirror", filter(None, [edges.mirror]), self.edges)
        ends = [self.regions[name] for name in edges.sources + edges.targets]
        for key, names in (("from", edges.sources), ("to", edges.targets)):
            if len(set(names)) < len(names):
                yield key, "names a region twice"
        if any(self.regions[name].role == "input" for name in edges.targets):
            yield "to", "an input region takes no edges"
        if any(map(self.reads_out, edges.sources)):
            yield "from", "a readout feeds nothing"
        if any(map(self.reads_out, edges.targets)):
            for key in sorted(edges.model_fields_set - {"sources", "targets", "weight", "delay"}):
                yield key, "has no effect on edges into a readout, which has its own rule"
        if edges.weight and edges.weight[0] > edges.weight[1]:
            yield "weight", "must be [lowest, highest]"
        if edges.pattern == "one_to_one" and len({end.capacity for end in ends}) > 1:
            yield "pattern", "one_to_one needs regions of one size"
        if edges.radius is not None and (edges.sources != edges.targets or len(ends) > 2):
            yield "radius", "needs edges from one region to itself"
        if edges.rule == "reward" and any(e.kind == "rate" and e.role != "input" for e in ends):
            yield "rule", "credit goes by last firing, so reward needs spiking neurons"
        for end in ends[len(edges.sources) :]:
            if edges.rule == "actor" and (end.role, end.kind) != ("output", "rate"):
                yield "rule", "an actor's edges must lead to an output of rate neurons"
            if edges.rule == "critic" and (end.role, end.kind, end.size) != ("hidden", "rate", 1):
                yield "rule", "a critic's edges must lead to a hidden region of one rate neuron"
        if edges.decay and edges.rule not in ("actor", "critic"):
            yield "decay", 'needs rule = "actor" or "critic"'
        if edges.mirror:
            other = self.edges[edges.mirror]
            if other.mirror or (other.sources, other.targets) != (edges.targets, edges.sources):
                yield "mirror", f"{edges.mirror!r} must run the opposite way, and be no mirror"


def _unknown(field: str, names: Iterable[str], known: Iterable[str]) -> Iterator[tuple[str, str]]:
    choices = list(known)
    for name in names:
        if name not in choices:
            yield field, f"{name!r} is not one of: {', '.join(choices) or '(none declared)'}"
