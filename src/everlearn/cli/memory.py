"""The commands on a folder's episodes. They need no language model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.inputs import options
from everlearn.cli.terminal import json_option, print_json, printable
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.memory import Episode, Memory

_log = logging.getLogger(__name__)

folder_argument = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
user_option = click.option("--user", default="default", help="Whose memory.")
_scope_option = click.option("--scope", help="A name under which episodes are kept apart.")
_options = options(folder_argument, user_option, _scope_option)


def _open(folder: Path, create: bool = False) -> "Memory":
    from everlearn.memory import Memory

    return Memory(folder, create=create)


def day(time: float) -> str:
    """The local date of a time in seconds since 1970."""
    return str(datetime.fromtimestamp(time).date())


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _show(found: Sequence["Episode"], as_json: bool) -> None:
    for each in found:
        if as_json:
            print_json(asdict(each))
        else:
            by = f"{each.speaker or each.role}{' (outdated)' if each.outdated else ''}"
            click.echo(printable(f"{each.id}  {day(each.time)}  {by}: {each.text}"))


@click.command()
@_options
@click.argument("text")
@click.option("--time", help="When it was said, as in 2024-05-31T09:30.  [default: now]")
@json_option
def remember(
    folder: Path, user: str, scope: str | None, text: str, time: str | None, as_json: bool
) -> None:
    """Keep TEXT as an episode."""
    from everlearn.memory.database import FILE_NAME

    if not folder.exists() and os.path.isfile(os.path.join(text, FILE_NAME)):
        raise click.UsageError(f"{text} is a memory's folder; give it first, and then the text")
    with _open(folder, create=True) as memory:
        _show([memory.remember(text, user, scope, time=time)], as_json)


@click.command()
@_options
@click.argument("query", required=False)
@click.option("-k", type=click.IntRange(min=1), default=10, help="How many.")
@click.option("--since", help="The first time to include, as in 2024-05-31.")
@click.option("--until", help="The first time to leave out.")
@json_option
def recall(
    folder: Path,
    user: str,
    scope: str | None,
    query: str | None,
    k: int,
    as_json: bool,
    **times: str,
) -> None:
    """List the episodes that QUERY calls to mind, or the latest."""
    since, until = times["since"], times["until"]
    with _open(folder) as memory:
        if query:
            _show(memory.recall(query, k, user, scope, since=since, until=until), as_json)
        else:
            _show(memory.episodes(user, k, scope, since=since, until=until), as_json)
        if user not in memory.users():
            _log.warning("User %r has no memories in %s; --user names another", user, folder)


@click.command("import")
@_options
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
def import_files(folder: Path, user: str, scope: str | None, paths: Sequence[str]) -> None:
    """Keep documents, and JSON files of chat messages or of exported episodes."""
    with _open(folder, create=True) as memory:
        _log.info("Imported %d texts", memory.import_files(paths, user, scope))


@click.command()
@_options
def export(folder: Path, user: str, scope: str | None) -> None:
    """Print a user's episodes as JSON Lines, which `import` reads."""
    with _open(folder) as memory:
        for record in memory.export(user, scope):
            print_json(record)


@click.command()
@folder_argument
@click.argument("encoder")
def reencode(folder: Path, encoder: str) -> None:
    """Embed every episode with another ENCODER, which the folder then keeps."""
    with _open(folder) as memory:
        memory.reencode(encoder)


@click.command()
@folder_argument
@click.argument("what", metavar="[ID|TEXT]", required=False)
@click.option("--user", help="Whose memory.  [default: default]")
@_scope_option
@click.option("--all", "everything", is_flag=True, help="All of the user that --user names.")
@click.option("--dry-run", is_flag=True, help="List what would go, and erase nothing.")
@json_option
def forget(
    folder: Path,
    what: str | None,
    user: str | None,
    scope: str | None,
    everything: bool,
    dry_run: bool,
    as_json: bool,
) -> Path | None:
    """Erase a fact or an episode by its ID, or by TEXT such as "my dog's name".

    An adapter that had learned it is deleted, and `llm forget` trains it again.
    """
    if everything == (what is not None) or (everything and user is None):
        raise click.UsageError("give an ID, a TEXT, or --all with --user")
    user = "default" if user is None else user
    with _open(folder) as memory:
        if what is not None:
            gone = memory.forget(
                int(what) if what.isdecimal() else what, user, scope, dry_run=dry_run
            )
        elif scope is not None:
            gone = memory.forget_where(user, scope, dry_run=dry_run)
        else:
            gone = memory.forget_user(user, dry_run=dry_run)
        owed = memory.keeper.adapters.is_owed()
    for kept in () if as_json and gone else gone.related:
        _log.warning("Kept %d, which may be related: %s", kept.id, printable(kept.text))
    if not gone:
        raise EverlearnError(f"user {user!r} has no such memory")
    if as_json:
        print_json(asdict(gone))
    else:
        counts = _counted(len(gone.episodes), "episode")
        if gone.facts:
            counts = f"{_counted(len(gone.facts), 'fact')} and {counts}"
        parts = f", and parts of {len(gone.shortened)} more" if gone.shortened else ""
        click.echo(f"{'Would forget' if dry_run else 'Forgot'} {counts}{parts}")
        for each in gone.erased if dry_run or not everything else ():
            click.echo(printable(f"{each.id}  {each.role}: {each.text}"))
    return folder if owed and not dry_run else None  # For `llm`, which rebuilds the adapter.


@click.group(commands=[remember, recall, import_files, export, reencode, forget])
def memory() -> None:
    """Keep, find and erase what was said. FOLDER may be an assistant's."""
