"""The assistant's commands."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.inputs import dialect, dialect_options, options
from everlearn.cli.memory import day, folder_argument, forget, recall, user_option
from everlearn.cli.terminal import json_option, print_json, print_table, printable

if TYPE_CHECKING:
    from everlearn.llm import Assistant, Fact, Settings
    from everlearn.llm.adapters.consolidation import Round

_log = logging.getLogger(__name__)
_RULES = ("keyed-recall", "feed-forward")

model_options = options(
    click.option(
        "--model",
        metavar="NAME",
        help="A Hugging Face causal model, or its folder.  "
        "[default: the folder's, or SmolLM2-135M-Instruct]",
    ),
    click.option("--device", help="A PyTorch device.  [default: a GPU if there is one]"),
)
_memory_options = options(folder_argument, user_option)


def open_assistant(
    folder: Path, create: bool = False, lazy: bool = True, **given: Any
) -> "Assistant":
    """An assistant for one command, which loads its model only if it has to."""
    from everlearn.llm import Assistant

    return Assistant(folder, create=create, lazy=lazy, **given)


@click.group(commands=[recall, forget])
def llm() -> None:
    """A language model that remembers. All that it learns is in FOLDER."""


@llm.result_callback()
def _rebuild(folder: Path | None) -> None:
    """`forget` returns its folder if it has deleted an adapter."""
    if folder is not None:
        with open_assistant(folder) as assistant:
            _show_rounds(assistant.catch_up())


@llm.command()
@_memory_options
@click.argument("text")
@click.argument("answer", required=False)
@click.option("--subject", help="The words of TEXT that it is about.  [default: found in it]")
@click.option(
    "--rule",
    type=click.Choice([*_RULES, "top-k", "negative"]),
    default=_RULES[0],
    help="The second writes into the weights. The last two are the paper's, and teach nothing.",
)
@model_options
@json_option
def teach(
    folder: Path,
    user: str,
    text: str,
    answer: str | None,
    subject: str | None,
    rule: str,
    as_json: bool,
    **model: Any,
) -> None:
    """Write a fact: a plain sentence, or a prompt and its ANSWER."""
    from everlearn.llm.teaching import as_statement

    said = as_statement(text, answer, subject)
    with open_assistant(folder, True, settings=_writing(rule), **model) as assistant:
        write = assistant.weaken if rule == "negative" else assistant.teach
        _show_facts([write(said.prompt, said.answer, said.subject, user)], as_json)
        _show_rounds(assistant.catch_up())


def _writing(rule: str) -> "Settings":
    from everlearn.llm import FeedForward, Settings, TopK

    return Settings(rule={"keyed-recall": None, "feed-forward": FeedForward()}.get(rule, TopK()))


class _ListingByDefault(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        is_known = not arguments or arguments[0] in (*self.commands, *context.help_option_names)
        return super().parse_args(context, arguments if is_known else ["list", *arguments])


@llm.group(cls=_ListingByDefault)
def facts() -> None:
    """List the facts in FOLDER, or export, import or correct them."""


@facts.command("list")
@_memory_options
@json_option
def list_facts(folder: Path, user: str, as_json: bool) -> None:
    """List a user's facts. `facts FOLDER` does the same."""
    with open_assistant(folder) as assistant:
        _show_facts(assistant.facts(user), as_json)


@facts.command("export")
@_memory_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: standard output]",
)
def export_facts(folder: Path, user: str, output: Path | None) -> None:
    """Write a user's facts as JSON Lines."""
    from everlearn.io.output import refuse_overwriting, writing
    from everlearn.llm.exchange import write_facts

    with open_assistant(folder) as assistant:
        refuse_overwriting([*folder.glob("assistant.*"), *folder.glob("adapters/*/*")], [output])
        with writing(output) as file:
            write_facts(assistant.facts(user), file)


@facts.command("import")
@_memory_options
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--later", is_flag=True, help="Only queue them, for a server to write when it is idle."
)
@click.option("--rule", type=click.Choice(_RULES), default=_RULES[0], help="As for teach.")
@dialect_options
@model_options
def import_facts(
    folder: Path, user: str, paths: Sequence[str], later: bool, rule: str, **model: Any
) -> None:
    """Write facts from records with the fields prompt, answer and subject. A later one stands."""
    from everlearn.llm.exchange import read_facts

    if later and rule != _RULES[0]:
        raise click.UsageError("queued facts are written by the server's rule; leave out --rule")
    found = list(read_facts(paths, dialect=dialect()))
    with open_assistant(folder, True, settings=_writing(rule), **model) as assistant:
        assistant.queue(found, user)
        _log.info("Queued %d facts", len(found))
        if not later:
            assistant.write_queued()
            _log.info("User %s now has %d facts", user, len(assistant.facts(user)))


@facts.command()
@_memory_options
@click.argument("id", type=int)
@click.argument("answer")
@json_option
def correct(folder: Path, user: str, id: int, answer: str, as_json: bool) -> None:
    """Give the fact with this ID another ANSWER, and retrain an adapter that had learned it."""
    with open_assistant(folder) as assistant:
        _show_facts([assistant.correct(id, answer, user)], as_json)
        _show_rounds(assistant.catch_up())


@llm.command()
@_memory_options
@click.option("--max-tokens", type=click.IntRange(min=1), default=256, help="For each reply.")
@click.option("--temperature", type=click.FloatRange(0, 2), default=0.0, help="0 is greedy.")
@model_options
def chat(folder: Path, user: str, max_tokens: int, temperature: float, **model: Any) -> None:
    """Talk to the assistant, a line at a time, until the input ends."""
    from everlearn.llm import Sampling
    from everlearn.llm.errors import ContextLengthError
    from everlearn.memory.messages import MOST_MESSAGES

    messages, sampling = list[dict[str, str]](), Sampling(max_tokens, temperature)
    with open_assistant(folder, True, lazy=False, **model) as assistant:
        while True:
            click.echo("> " if sys.stdin.isatty() else "", nl=False, err=True)
            if not (line := sys.stdin.buffer.readline().decode(errors="replace")):
                break
            if not line.strip():
                continue
            said = [*messages[1 - MOST_MESSAGES // 2 :], {"role": "user", "content": line.strip()}]
            try:
                reply = assistant.reply(said, user, sampling)
            except ContextLengthError as error:
                _log.error("%s", error)
                continue
            for piece in reply:
                click.echo("\n".join(map(printable, piece.split("\n"))), nl=False)
            click.echo()
            for fact in reply.written:
                _log.info("(wrote fact %d: %s)", fact.id, fact.text)
            messages = [*said, {"role": "assistant", "content": reply.text}]
        assistant.end_conversation(user)


@llm.command()
@_memory_options
@model_options
@click.option(
    "--neighbour-tolerance",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="The share of answers about other subjects that may change.",
)
@json_option
def consolidate(
    folder: Path, user: str, neighbour_tolerance: float, as_json: bool, **model: Any
) -> None:
    """Train the user's adapter on what it has not learned, and use it if it is better."""
    from everlearn.llm import Settings

    settings = Settings(neighbour_tolerance=neighbour_tolerance)
    with open_assistant(folder, settings=settings, **model) as assistant:
        rounds = assistant.consolidate(user)
    if not rounds:
        _log.info("There is nothing new to learn")
    for each in rounds if as_json else ():
        print_json(asdict(each))
    _show_rounds(rounds)


@llm.command()
@_memory_options
@json_option
def versions(folder: Path, user: str, as_json: bool) -> None:
    """List the user's adapter versions."""
    with open_assistant(folder) as assistant:
        found = assistant.versions(user)
    for each in found if as_json else ():
        print_json(asdict(each))
    if found and not as_json:
        rows = [
            (
                v.id,
                day(v.time),
                v.learned,
                f"{v.loss_before:.2f} to {v.loss_after:.2f}",
                f"{v.general_change:+.1%}",
                "in use" if v.active else "",
            )
            for v in found
        ]
        print_table([("version", "made", "learned", "held-out loss", "general loss", ""), *rows])


@llm.command()
@_memory_options
@click.argument("version", type=click.IntRange(min=0), required=False)
def rollback(folder: Path, user: str, version: int | None) -> None:
    """Use another adapter VERSION, by default the one before. 0 is no adapter."""
    with open_assistant(folder) as assistant:
        version = assistant.rollback(version, user)
    click.echo(f"Using version {version}" if version else "Using no adapter")


@llm.command()
@_memory_options
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--merged", is_flag=True, help="A whole checkpoint, with any neurons in it.")
def export(folder: Path, user: str, output: Path, merged: bool) -> None:
    """Write the user's adapter to the new folder OUTPUT, as PEFT would save it."""
    with open_assistant(folder) as assistant:
        assistant.export(output, user, merged=merged)
    _log.info("Wrote %s", output)


def _show_facts(found: Sequence["Fact"], as_json: bool) -> None:
    for each in found:
        if as_json:
            print_json(asdict(each))
        else:
            click.echo(
                printable(
                    f"{each.id}  {day(each.time)}  {each.source:9}  {each.prompt} [{each.answer}]"
                )
            )


def _show_rounds(rounds: Sequence["Round"]) -> None:
    for each in rounds:
        _log.info(
            "Trained on %d new and %d replayed statements: "
            "%.0f%% answered, held-out loss %.2f to %.2f, general text %+.1f%%; %s",
            *(
                each.new,
                each.replayed,
                100 * each.answered,
                each.loss_before,
                each.loss_after,
                100 * each.general_change,
            ),
            f"now using version {each.version}"
            if each.version
            else f"not swapped in: {each.refusal}. They are still remembered, outside the adapter",
        )
