"""The commands that take any kind of model file: info and merge."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from everlearn.cli.inputs import model_argument
from everlearn.cli.terminal import human_size, json_option, print_json, print_table, printable
from everlearn.core.errors import EverlearnError

_MOST_ROWS = 20


@click.command()
@model_argument
@json_option
def info(model_path: Path, as_json: bool) -> None:
    """Show a model file's kind and size, and what it has learned."""
    from everlearn.jobs.models import load_any

    model, size = load_any(model_path), model_path.stat().st_size
    facts = [
        Fact("kind", model.kind),
        Fact("size", size, human_size(size)),
        *_DESCRIBERS[model.kind](model),
    ]
    if as_json:
        print_json({fact.name: fact.value for fact in facts})
        return
    shown = [fact for fact in facts if fact.value is not None and not isinstance(fact.value, dict)]
    width = max(len(fact.name) for fact in shown) + 3
    for fact in shown:
        title = fact.name.replace("_", " ").capitalize() + ":"
        click.echo(printable(title.ljust(width) + (fact.text or _spelled(fact.value))))
        print_table([(f"  {first}", *rest) for first, *rest in fact.rows[-_MOST_ROWS:]])
        if len(fact.rows) > _MOST_ROWS:
            click.echo(f"  and {len(fact.rows) - _MOST_ROWS:,} before these, which --json lists")


@click.command()
@click.argument("output", type=Path)
@click.argument("models", metavar="MODEL...", type=Path, nargs=-1, required=True)
def merge(output: Path, models: tuple[Path, ...]) -> None:
    """Combine stream models, or classifiers, that were learned apart into the new file OUTPUT."""
    from everlearn.core.model_file import locked
    from everlearn.jobs.models import merge_files

    with locked(output):
        if output.exists():
            raise EverlearnError(f"{output} already exists; the first path names the new model")
        merged = merge_files(models)
        merged.save(output)
    parts, noun = (
        (merged.regimes, "regimes") if merged.kind == "stream" else (merged.classes_, "labels")
    )
    size = human_size(output.stat().st_size)
    logging.getLogger(__name__).info("%s has %d %s, in %s.", output, len(parts), noun, size)


@dataclass(frozen=True)
class Fact:
    name: str
    value: Any
    """For --json, which alone shows None and tables of settings."""
    text: str = ""
    """For a reader, if the value needs a unit."""
    rows: Sequence[Sequence[object]] = ()


def _spelled(value: object) -> str:
    value = len(value) if isinstance(value, list) else value
    return f"{value:,}" if isinstance(value, int) else str(value)


def _stream(model: Any) -> list[Fact]:
    regimes, sources = model.regimes, model.sources
    sizes = [(f"regime {number}", human_size(size)) for number, size in enumerate(regimes, 1)]
    names = [(source.name, human_size(source.size)) for source in sources]
    return [
        Fact("preset", model.preset),
        Fact("max_size", model.max_size, human_size(model.max_size)),
        Fact("bytes_learned", model.bytes_learned, human_size(model.bytes_learned)),
        Fact("regimes", regimes, rows=sizes),
        Fact("sources", list(map(asdict, sources)), rows=names),
    ]


def _logs(model: Any) -> list[Fact]:
    suspects = [
        {"id": each.id, "count": each.count, "text": each.example.decode(errors="replace")}
        for each in model.suspects
    ]
    return [
        Fact("preset", model.preset),
        Fact("lines_learned", model.lines_learned),
        Fact("threshold", model.threshold, f"{model.threshold:.1f} bits"),
        Fact("suspects", suspects, rows=[["{id} x{count} {text}".format(**s)] for s in suspects]),
    ]


def _cmp(model: Any) -> list[Fact]:
    return [
        Fact("preset", model.preset, f"{model.preset} (CMP, r = {model.settings['r']})"),
        Fact("parameters", model.parameter_count),
        Fact("bytes_learned", sum(model.domains), human_size(sum(model.domains))),
        Fact("domains", model.domains),
        Fact("settings", model.settings),
        Fact("throttles", model.throttles),
    ]


def _classifier(model: Any) -> list[Fact]:
    counts = list(zip(model.classes_.tolist(), model.class_count_.tolist(), strict=True))
    examples = sum(count for _, count in counts)
    return [
        Fact("encoder", model.encoder),
        Fact("dimensions", getattr(model, "n_features_in_", None)),
        Fact("examples", examples, f"{examples:,.10g}"),
        Fact(
            "labels",
            [{"label": label, "examples": count} for label, count in counts],
            rows=[(label, f"{count:,.10g}") for label, count in counts],
        ),
    ]


def _graph(model: Any) -> list[Fact]:
    regions = model.neurons.items()
    return [
        Fact("neurons", sum(model.neurons.values())),
        Fact("edges", model.edge_count),
        Fact("ticks", model.ticks),
        Fact("generations", len(model.history) or None),
        Fact("regions", [{"name": name, "neurons": n} for name, n in regions], rows=list(regions)),
        Fact("labels", model.labels or None, rows=[[label] for label in model.labels]),
    ]


def _memory(model: Any) -> list[Fact]:
    design = model.design
    placed = "fixed" if design.locations else "allocated"
    return [
        Fact("bits", design.bits),
        Fact("data_bits", design.data_bits),
        Fact("locations", model.locations, f"{model.locations:,}, {placed}"),
        Fact("written", model.written),
        Fact("settings", asdict(design)),
    ]


def _modules(model: Any) -> list[Fact]:
    modules = [{fact.name: fact.value for fact in _memory(each)} for each in model.modules]
    line = "{bits:,} bits, {locations:,} locations, {written:,} written"
    return [Fact("modules", modules, rows=[[line.format(**each)] for each in modules])]


def _attributes(*names: str) -> Callable[[Any], list[Fact]]:
    return lambda model: [Fact(name, getattr(model, name)) for name in names]


_DESCRIBERS: dict[str, Callable[[Any], list[Fact]]] = {
    "stream": _stream,
    "logs": _logs,
    "cmp": _cmp,
    "classifier": _classifier,
    "graph": _graph,
    "sdm": _memory,
    "sdm-committee": _modules,
    "sdm-hierarchy": _modules,
    "sdm-sequences": _attributes("bits", "order", "locations"),
    "hamming-index": lambda index: [Fact("bits", index.bits), Fact("codes", len(index))],
    "encoder": _attributes("method", "dimensions", "bits"),
}
