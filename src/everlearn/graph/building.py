"""Turning a model file into a `Net`: a new one, or the one that a snapshot holds."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.model_file import Snapshot
from everlearn.graph import net as codes
from everlearn.graph.net import LANES, NOBODY, ROW_STEP, SMALL, Net
from everlearn.graph.spec import MOST_NEURONS, Regime, Spec
from everlearn.graph.wiring import bundles, padded, rng_for

MOST_SLOTS = 200_000_000
_PER_TICK_RULES = ("hebbian", "temporal", "oja")
_SPIKING_THRESHOLD = 0.5
_CHL_ROUNDS = 4  # Feedback needs a few trips through the graph to settle.


class Layout:
    """Where a model's neurons go, and which code has to run them."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.names, self.bundles = spec, spec.ordered, bundles(spec)
        regions = self.regions = [spec.regions[name] for name in self.names]
        sizes = [region.capacity for region in regions]
        self.plastic = any(edges.rule in _PER_TICK_RULES for edges in spec.edges.values())
        self.extras = bool(
            self.plastic
            or spec.workspace
            or spec.controller
            or spec.chemistry
            or any(r.noise or r.winners or r.adaptation or r.polarization for r in regions)
        )
        self.small = (
            sum(sizes) <= SMALL
            and not (self.extras or spec.readout)
            and all(r.role == "input" or (r.kind == "spiking" and not r.max_size) for r in regions)
            and all(edges.delay == 1 for edges in spec.edges.values())
        )
        ends = np.cumsum([0, *(sizes if self.small else map(padded, sizes))]).tolist()
        self.spans = {
            name: slice(first, first + size)
            for name, first, size in zip(self.names, ends, sizes, strict=False)
        }
        self.width = SMALL if self.small else ends[-1]
        longest = max((edges.delay for edges in spec.edges.values()), default=1)
        self.depth = 1 if self.small else 1 << longest.bit_length()
        self.dimensions = max(r.polarization.dimensions if r.polarization else 0 for r in regions)
        slots = sum(bundle.slots for bundle in self.bundles) + self.depth * self.width
        if sum(sizes) > MOST_NEURONS or slots > MOST_SLOTS:
            raise EverlearnError(
                f"this model needs {sum(sizes):,} neurons and {slots:,} slots for edges and "
                f"delays; the limits are {MOST_NEURONS:,} and {MOST_SLOTS:,}"
            )

    def new_net(self) -> Net:
        """A graph at birth, drawn from the model's seed."""
        signs, thresholds = np.ones((2, self.width), np.float32)
        axes = np.zeros((self.dimensions, self.width), np.float32)
        for (name, span), region in zip(self.spans.items(), self.regions, strict=True):
            rng, size = rng_for(self.spec, name), region.capacity
            signs[span][rng.permutation(size)[: round(region.inhibitory * size)]] = -1
            thresholds[span] = rng.uniform(*self._threshold_range(name), size)
            axes[:, span] = rng.choice([-1, 1], (self.dimensions, size))
        packed = [bundle.pack(signs[self.spans[bundle.source]]) for bundle in self.bundles]
        net = self._empty_net(*(sum(len(rows[part]) for rows in packed) for part in (1, 2)))
        if packed:
            lengths, targets, weights = zip(*packed, strict=True)
            net.starts[1:] = np.cumsum(np.concatenate(lengths))
            np.concatenate(targets, out=net.targets)
            np.concatenate(weights, out=net.weights)
        net.signs[:], net.thresholds[:], net.axes[:] = signs, thresholds, axes.ravel()
        net.alive[:] = [region.size for region in self.regions]
        net.life.rng_state = rng_for(self.spec).integers(1 << 62)
        return net

    def restored_net(self, snapshot: Snapshot) -> Net:
        """Raise ValueError for anything that would take a kernel out of bounds."""
        net = self._empty_net(*(snapshot.arrays[name].size for name in ("targets", "weights")))
        for name, array in net.stored().items():
            array[:] = snapshot.array(name, array.dtype.type, len(array))
        starts, regimes = net.starts.astype(np.int64), len(net.gains) // len(self.names)
        sound = (
            (starts[0], starts[-1]) == (0, len(net.weights))
            and 0 <= net.modes.regime < regimes
            and 0 <= net.modes.ignited <= len(self.names)
            and min(net.life.ticks, net.answers_due.min(initial=0)) >= 0
            and all(r.size <= n <= r.capacity for r, n in zip(self.regions, net.alive, strict=True))
        )
        for bundle, first in zip(self.bundles, net.groups["rows"], strict=True):
            ends = starts[first : first + bundle.shape[0] + 1]
            lengths = np.diff(ends)
            if bundle.dense:
                sound &= (lengths == padded(bundle.shape[1])).all()
            else:
                sound &= (lengths >= 0).all() and not (lengths % ROW_STEP).any()
                sound &= ends[-1] <= len(net.targets)
                sound &= net.targets[ends[0] : ends[-1]].max(initial=0) < bundle.shape[1]
        if not sound:
            raise ValueError("its wiring does not fit its model")
        # A lane that only pads a region has no row of edges, so it must never be active.
        padding = np.ones(self.width, bool)
        for first, capacity in net.regions[["first", "capacity"]].tolist():
            padding[first : first + capacity] = False
        net.activity.reshape(-1, self.width)[:, padding] = net.stimulus[padding] = 0
        return net

    def indices(self, role: str) -> NDArray[np.int64]:
        """Where the neurons with a role are, in the arrays of a `Net`."""
        spans = [self.spans[name] for name in self.spec.with_role(role)]
        return np.concatenate([np.arange(0), *(np.arange(span.start, span.stop) for span in spans)])

    def slots(self, net: Net) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """The source, the target and the place in `net.weights` of every slot for an edge."""
        found = [np.zeros((3, 0), np.int64)]
        for bundle, first in zip(self.bundles, net.groups["rows"], strict=True):
            starts = net.starts[first : first + bundle.shape[0] + 1].astype(np.int64)
            places = np.arange(starts[0], starts[-1])
            rows = np.repeat(np.arange(bundle.shape[0]), np.diff(starts))
            columns = places - starts[rows] if bundle.dense else net.targets[places]
            source, target = self.spans[bundle.source].start, self.spans[bundle.target].start
            every = np.array([rows + source, columns + target, places])
            found.append(every[:, columns < bundle.shape[1]])
        sources, targets, places = np.concatenate(found, axis=1)
        return sources, targets, places

    @cached_property
    def step_ticks(self) -> int:
        """How long a row of data is held: by default, until it has reached the whole readout."""
        spec = self.spec
        if spec.readout is None:
            return 1 if spec.trial.off else spec.trial.on
        if spec.readout.ticks:
            return spec.readout.ticks
        hops = dict.fromkeys(spec.with_role("input"), 0)
        for hop in range(len(self.names)):
            for bundle in self.bundles:
                if hops.get(bundle.source) == hop and not spec.reads_out(bundle.target):
                    hops.setdefault(bundle.target, hop + 1)
        return max(1, *hops.values()) * (_CHL_ROUNDS if spec.readout.kind == "chl" else 1)

    def _threshold_range(self, name: str) -> tuple[float, float]:
        region = self.spec.regions[name]
        spikes = region.kind == "spiking" and not self.spec.reads_out(name)
        lowest, highest = region.threshold or [_SPIKING_THRESHOLD * spikes] * 2
        return lowest, highest

    def _empty_net(self, targets: int, weights: int) -> Net:
        spec, count = self.spec, len(self.names)
        regimes = {"default": Regime()} | (spec.controller.regimes if spec.controller else {})
        rules = spec.controller.rules if spec.controller else []
        per_neuron = "signs thresholds rates potentials raised recency traces tally drive spare"
        normalizes = any(region.normalize for region in self.regions)
        net = Net.zeros(
            dict.fromkeys([*per_neuron.split(), "stimulus", "unsettled"], self.width)
            | dict.fromkeys(["regions", "alive", "fatigue", "levels"], count)
            | dict.fromkeys(["gains", "leaks"], len(regimes) * count)
            | dict.fromkeys(["chemicals", "surplus"], len(spec.chemistry))
            | {
                "groups": len(self.bundles),
                "switches": len(rules),
                "baselines": len(regimes) * len(spec.chemistry),
                "starts": 1 + sum(bundle.shape[0] for bundle in self.bundles),
                "targets": targets,
                "weights": weights,
                "axes": self.dimensions * self.width,
                "answers_due": spec.size_of("output"),
                "activity": self.depth * self.width,
                "polarity": count * self.dimensions,
                "active": self.width + LANES,
                "senses": 1 + 2 * spec.size_of("input") if normalizes else 0,
                "scales": 2 + len(self.bundles) if spec.acts else 0,
                "eligibility": weights if spec.acts else 0,
                "episode": 3 if spec.acts else 0,
                "lane_leaks": SMALL * self.small,
                "square": SMALL * (SMALL + 1) * self.small,
            }
        )
        self._describe_head(net)
        self._describe_regions(net, {rule.region for rule in rules})
        self._describe_groups(net)
        self._describe_regimes(net, regimes)
        for record, rule in zip(net.switches, rules, strict=True):
            region, regime = self.names.index(rule.region), list(regimes).index(rule.regime)
            _fill(record, region=region, regime=regime, above=rule.above, below=rule.below)
        return net

    def _describe_head(self, net: Net) -> None:
        spec, trial = self.spec, self.spec.trial
        _fill(
            net.arrays["head"][0],
            width=self.width,
            depth=self.depth,
            inputs=len(spec.with_role("input")),
            first_output=self.spans[self.names[-1]].start,
            outputs=spec.size_of("output"),
            readout=spec.reads_out(self.names[-1]),
            softmax=spec.readout is not None and spec.readout.kind == "softmax",
            on=trial.on,
            off=trial.off,
            listen=trial.listen or trial.off,
            window=spec.reward.window or trial.on * trial.sequence + trial.off,
            always=spec.reward.when == "always",
            plastic=self.plastic,
            stale=True,
            acts=spec.acts,
            **spec.reward.model_dump(exclude={"when", "window"}),
            **spec.plasticity.model_dump(),
            **(spec.workspace.model_dump(exclude={"regions"}) if spec.workspace else {}),
        )

    def _describe_regions(self, net: Net, watched: set[str]) -> None:
        competing = self.spec.workspace.regions if self.spec.workspace else []
        for record, name, region in zip(net.regions, self.names, self.regions, strict=True):
            kind: str = region.kind if region.kind == "spiking" else region.activation
            if region.role == "input" or self.spec.reads_out(name):
                kind = "input" if region.role == "input" else "linear"
            _fill(record, first=self.spans[name].start, born=region.size, capacity=region.capacity)
            _fill(record, kind=getattr(codes, kind.upper()), winners=region.winners or 0)
            _fill(record, competes=name in competing, watched=name in {*competing, *watched})
            lowest, highest = self._threshold_range(name)
            _fill(record, lowest=lowest, highest=highest, noise=region.noise)
            _fill(record, normalize=region.normalize)
            if adaptation := region.adaptation:
                _fill(record, adaptation=adaptation.strength, adaptation_decay=adaptation.decay)
            if homeostasis := region.homeostasis:
                _fill(record, homeostasis=homeostasis.rate, soft_cap=homeostasis.soft_cap)
                _fill(record, low=homeostasis.low, high=homeostasis.high)
            if polar := region.polarization:
                _fill(record, dimensions=polar.dimensions)
                _fill(record, polar_decay=polar.decay, polar_gain=polar.gain)
            if self.small:
                net.lane_leaks[self.spans[name]] = region.leak

    def _describe_groups(self, net: Net) -> None:
        spec, rows = self.spec, 0
        for record, bundle in zip(net.groups, self.bundles, strict=True):
            edges = bundle.edges
            at_once = spec.regions[bundle.source].role == "input" or spec.reads_out(bundle.target)
            _fill(
                record,
                source=self.names.index(bundle.source),
                target=self.names.index(bundle.target),
                rows=rows,
                lag=edges.delay - at_once,
                dense=bundle.dense,
                signed=bundle.signed,
                rule=getattr(codes, (edges.rule or "frozen").upper()),
                chemical=list(spec.chemistry).index(edges.chemical) if edges.chemical else NOBODY,
                broadcast=edges.broadcast and spec.workspace is not None,
                norm=edges.norm or 0,
                decay=edges.decay,
                low=bundle.weight_range[0],
                high=bundle.weight_range[1],
                **edges.model_dump(include={"rate", "baseline", "max_weight", "prune", "grow"}),
            )
            rows += bundle.shape[0]

    def _describe_regimes(self, net: Net, regimes: Mapping[str, Regime]) -> None:
        chemistry, regions = self.spec.chemistry, self.spec.regions
        for record, chemical in zip(net.chemicals, chemistry.values(), strict=True):
            _fill(record, **chemical.model_dump(exclude={"baseline"}))
        net.gains[:] = [r.gain.get(name, 1) for r in regimes.values() for name in self.names]
        net.leaks[:] = [
            r.leak.get(name, regions[name].leak) for r in regimes.values() for name in self.names
        ]
        net.baselines[:] = [
            regime.chemistry.get(name, chemical.baseline)
            for regime in regimes.values()
            for name, chemical in chemistry.items()
        ]


def _fill(record: Any, **values: Any) -> None:
    for name, value in values.items():
        record[name] = value
