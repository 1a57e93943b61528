"""The commands that put a memory behind a protocol."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.llm import model_options, open_assistant
from everlearn.cli.memory import folder_argument, user_option
from everlearn.cli.terminal import parse_size
from everlearn.core.errors import EverlearnError, needing_extra

if TYPE_CHECKING:
    from everlearn.llm import Assistant
    from everlearn.memory import Memory
    from everlearn.serve.access import Access
    from everlearn.serve.door import Limits
    from everlearn.serve.protocol import Writer

_LOADED_USERS = 1024
"""With an upstream a loaded user costs only an index, of under 100 bytes a memory."""

_encoder_option = click.option(
    "--encoder",
    metavar="NAME",
    help="What embeds the memories of a new folder.  [default: the folder's, or MiniLM]",
)


@click.command()
@click.argument("folder", metavar="FOLDER|MODEL", type=Path)
@click.option("--host", default="127.0.0.1", help="Any but a loopback address needs --keys.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option(
    "--keys",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of API keys.",
)
@click.option(
    "--upstream",
    metavar="URL",
    help="Have this OpenAI-compatible server write the replies. "
    "Its key, if any, is read from EVERLEARN_UPSTREAM_KEY.",
)
@click.option(
    "--user",
    metavar="NAME",
    help="Whose memory a request gets when it names nobody.  [default: it gets none]",
)
@click.option("--queue", type=click.IntRange(min=1), default=128, help="The most requests at once.")
@click.option(
    "--max-body", type=parse_size, default="32MiB", metavar="SIZE", help="The largest request."
)
@click.option(
    "--consolidate-every",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Train a user's adapter after N new statements. By default it never does.",
)
@click.option(
    "--heuristics",
    default="ease",
    help="Any of ease, substitution, anchoring, halo and framing, with commas between.",
)
@click.option(
    "--summarise-with",
    metavar="MODEL",
    help="Have this model of the upstream's write dated facts from turns, in the background. "
    "Without --upstream, any name means the local model.",
)
@click.option("--max-episodes", type=click.IntRange(min=1), help="For each user. More are refused.")
@_encoder_option
@model_options
def serve(
    folder: Path,
    host: str,
    port: int,
    keys: Path | None,
    upstream: str | None,
    user: str | None,
    queue: int,
    max_body: int,
    consolidate_every: int,
    heuristics: str,
    summarise_with: str | None,
    max_episodes: int | None,
    encoder: str | None,
    **model: Any,
) -> None:
    """Serve a chat that remembers, in OpenAI's protocols and on a page, or else a model file."""
    with needing_extra("serve", "the server"):
        from everlearn.serve.access import Access, read_keys
        from everlearn.serve.base import listening, run
        from everlearn.serve.door import Limits

    access, limits = Access(host, read_keys(keys) if keys else {}), Limits(queue, max_body)
    if folder.is_file() or (folder.suffix == ".model" and not folder.exists()):
        _serve_model(folder, access, limits, port)
        return
    with needing_extra("memory,serve", "serving a memory"):
        from everlearn.serve.app import create_app

    options: dict[str, Any] = {
        "encoder": encoder,
        "max_episodes": max_episodes,
        "heuristics": heuristics.replace(",", " ").split(),
    }
    if upstream is not None:
        opening, summary_model = _upstream(folder, upstream, options, model), summarise_with
    else:  # The assistant writes its own summaries, when no reply is waiting.
        options["consolidate_every"] = consolidate_every or None
        options["summarise"] = summarise_with is not None
        opening, summary_model = _local(folder, options, model), None
    with listening(host, port) as listener, opening as writer:
        app = create_app(writer, access, limits, user=user, summary_model=summary_model)
        # A large memory compiles its kernels on first use, which would hold up every user.
        writer.memory.load(max(writer.memory.users(), key=writer.memory.count, default=None))
        if user is None and not keys:
            logging.getLogger(__name__).info(
                "Only a request that names a user has a memory. For one person, pass --user NAME"
            )
        run(app, listener)


def _serve_model(path: Path, access: "Access", limits: "Limits", port: int) -> None:
    from everlearn.serve import base, models

    context = click.get_current_context()
    for name in context.params.keys() - {"folder", "host", "port", "keys", "queue", "max_body"}:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            option = next(each.opts[0] for each in context.command.params if each.name == name)
            raise click.UsageError(f"{option} is for a memory's folder, and {path} is a file")
    with base.listening(access.host, port) as listener:
        base.run(models.create_app(path, access, limits), listener)


@contextlib.contextmanager
def _local(folder: Path, options: dict[str, Any], model: dict[str, Any]) -> Iterator["Writer"]:
    with needing_extra("llm", "serving without --upstream"):
        from everlearn.llm import Settings
        from everlearn.serve.local import LocalModel

    with open_assistant(folder, True, False, settings=Settings(**options), **model) as assistant:
        yield LocalModel(assistant)


@contextlib.contextmanager
def _upstream(
    folder: Path, url: str, options: dict[str, Any], model: dict[str, Any]
) -> Iterator["Writer"]:
    from everlearn.memory import Memory
    from everlearn.serve.upstream import Upstream, upstream_url

    url, opened, opening = upstream_url(url), list["Assistant"](), threading.Lock()

    def assistant() -> "Assistant":
        from everlearn.llm import Settings

        with opening:
            if not opened:
                chosen = open_assistant(folder, settings=Settings(**options), **model)
                opened.append(stack.enter_context(chosen))
        return opened[0]

    with contextlib.ExitStack() as stack:
        memory = stack.enter_context(Memory(folder, loaded_users=_LOADED_USERS, **options))
        yield Upstream(memory, assistant, url, os.environ.get("EVERLEARN_UPSTREAM_KEY"))


@click.command()
@folder_argument
@user_option
@_encoder_option
def mcp(folder: Path, user: str, encoder: str | None) -> None:
    """Offer one user's memory as MCP tools, on standard input and output."""
    from everlearn.memory import Memory

    with Memory(folder, encoder=encoder) as memory:
        # Meanwhile the MCP library is imported, and the client introduces itself.
        loading = threading.Thread(target=_load_early, args=(memory, user))
        loading.start()
        try:
            with needing_extra("mcp", "the MCP server"):
                from everlearn.serve.mcp import create_server

            create_server(memory, user).run()
        finally:
            loading.join()


def _load_early(memory: "Memory", user: str) -> None:
    with contextlib.suppress(EverlearnError):  # The first tool call meets it again, and says so.
        memory.load(user)
