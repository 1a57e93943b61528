"""The `everlearn` command. Commands import what they need when run, so that help comes at once."""

import os
import signal
import sys

import click

from everlearn import __version__
from everlearn.cli import (
    bench,
    classify,
    demo,
    diff,
    graph,
    learn,
    llm,
    memory,
    models,
    report,
    score,
    serve,
    stream,
    watch,
)
from everlearn.cli.filter import filter_command
from everlearn.cli.signals import ending_signals, unwind
from everlearn.cli.terminal import log_to_standard_error, printable
from everlearn.core.errors import EverlearnError
from everlearn.jobs.collecting import collect_rarely

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True}

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # 128 plus the signal's number, as shells report them


@click.group(
    commands=[
        demo.demo,
        learn.learn,
        learn.unlearn,
        models.merge,
        models.compact,
        score.score,
        stream.complete,
        models.info,
        filter_command,
        watch.watch,
        diff.diff,
        classify.classify,
        llm.llm,
        memory.memory,
        serve.serve,
        serve.mcp,
        graph.graph,
        bench.bench,
        report.report,
    ],
    context_settings=CONTEXT_SETTINGS,
)
@click.version_option(__version__, prog_name="everlearn")
def everlearn() -> None:
    """Models that keep learning after they ship: in one pass, on a CPU, without forgetting."""


def run(
    arguments: list[str] | None = None, group: click.Group = everlearn, name: str = "everlearn"
) -> int:
    """Run a command and return its exit status. A user's mistake takes one line to explain."""
    try:
        with log_to_standard_error():
            status = group.main(arguments, prog_name=name, standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        return _BROKEN_PIPE
    except MemoryError:
        return _fail("out of memory; a model with a lower --max-size needs less")
    except EverlearnError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename or 'output'}: {error.strerror or error}")
    return status or 0


def main(group: click.Group = everlearn, name: str = "everlearn") -> None:
    """The entry point of the installed command, and of any other group of commands."""
    # Starting BLAS threads delays a command, and only the classifier's linear algebra repays it.
    if not {"classify", "classes"} & set(sys.argv[1:3]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    collect_rarely()
    for number in ending_signals():
        # The MCP library cannot unwind while its thread waits for input.
        signal.signal(number, signal.SIG_DFL if sys.argv[1:2] == ["mcp"] else unwind)
    sys.exit(run(None, group, name))


def _fail(message: str, status: int = 1) -> int:
    click.echo(f"everlearn: {printable(message)}", err=True)
    return status
