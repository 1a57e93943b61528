"""The commands that put an assistant behind a protocol."""

import os
from pathlib import Path
from typing import Any

import click

from everlearn.cli.llm import folder_argument, model_options, open_assistant, user_option
from everlearn.cli.terminal import parse_size
from everlearn.core.errors import needing_extra


@click.command()
@folder_argument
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
    default=32,
    metavar="N",
    help="Train a user's adapter after N new statements. 0 never does.",
)
@click.option(
    "--heuristics",
    default="ease",
    help="Any of ease, substitution, anchoring, halo and framing, with commas between.",
)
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
    **model: Any,
) -> None:
    """Serve an assistant that remembers, in the OpenAI protocol and on a page."""
    with needing_extra("llm", "the server"):
        from everlearn.llm import Settings
        from everlearn.serve.access import Access, read_keys
        from everlearn.serve.app import create_app
        from everlearn.serve.base import listening, run
        from everlearn.serve.door import Limits
        from everlearn.serve.upstream import Upstream

    access, limits = Access(host, read_keys(keys) if keys else {}), Limits(queue, max_body)
    settings = Settings(
        consolidate_every=consolidate_every or None, heuristics=heuristics.replace(",", " ").split()
    )
    with (
        listening(host, port) as listener,
        open_assistant(folder, True, settings=settings, lazy=bool(upstream), **model) as assistant,
    ):
        other = (
            Upstream(assistant, upstream, os.environ.get("EVERLEARN_UPSTREAM_KEY"))
            if upstream
            else None
        )
        assistant.recall("Load what recall needs, before the first request.")
        run(create_app(assistant, access, other, limits, user), listener)


@click.command()
@folder_argument
@user_option
def mcp(folder: Path, user: str) -> None:
    """Offer one user's memory as MCP tools, on standard input and output."""
    with needing_extra("llm", "the MCP server"):
        from everlearn.serve.mcp import create_server

    with open_assistant(folder, True) as assistant:
        create_server(assistant, user).run()
