"""The `diff` command."""

from typing import TYPE_CHECKING

import click

from everlearn.cli.terminal import json_option, print_json, printable
from everlearn.cli.watch import field_option, ignore_option, marked
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.logs.diffing import Finding

_SHOWN_MISSING, _SHOWN_TRACE_LINES = 5, 8


class _DiffCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Give --good every path up to the next option, as a shell's glob needs."""
        spread, is_good = list[str](), False
        for argument in args:
            if argument.startswith("-") and argument != "-":
                is_good = argument.partition("=")[0] == "--good"
            elif is_good and spread[-1] != "--good":
                spread.append("--good")
            spread.append(argument)
        try:
            return super().parse_args(ctx, spread)
        except click.MissingParameter:
            raise click.UsageError("name the bad log first: diff BAD --good PATH...") from None


@click.command(cls=_DiffCommand)
@click.argument("bad")
@click.option("--good", required=True, multiple=True, metavar="PATH...", help="Logs of good runs.")
@click.option(
    "--top", type=click.IntRange(min=1), help="Findings to show.  [default: 10; all with --json]"
)
@click.option("-C", "--context", type=click.IntRange(0, 100), default=2, help="Lines around each.")
@ignore_option
@field_option
@json_option
def diff(
    bad: str,
    good: tuple[str, ...],
    top: int | None,
    context: int,
    ignore: tuple[str, ...],
    field: str | None,
    as_json: bool,
) -> int:
    """Show what a failed build's or job's log has that good ones lack, most telling first.

    BAD and each PATH is the log of one run: a file, a folder of files, a URL, or - for standard
    input. The exit status is 1 if a finding would page, 2 after an error, and otherwise 0.
    """
    import os

    from everlearn.io.finding import find_inputs
    from everlearn.logs.diffing import differences
    from everlearn.logs.monitor import compiled

    try:
        failed = find_inputs(bad)
        own = {os.path.realpath(source.location) for source in failed}
        runs = []
        for path in good:
            # A glob for the good logs easily takes in the bad one too.
            files = [
                each for each in find_inputs(path) if os.path.realpath(each.location) not in own
            ]
            runs += [files] if files and os.path.isdir(path) else [[each] for each in files]
        if not runs:
            raise EverlearnError("--good names no log but the bad one")
        findings = differences(failed, runs, context, compiled("--ignore", ignore), field or "")
    except EverlearnError as error:
        raise click.UsageError(str(error)) from error
    if as_json:
        for finding in findings[:top]:
            print_json(vars(finding) | {"score": round(finding.score, 2)})
    else:
        _print(findings, top or 10)
    return int(any(finding.severity == "page" for finding in findings))


def _print(findings: list["Finding"], top: int) -> None:
    present = [each for each in findings if each.kind != "missing"]
    missing = findings[len(present) :]
    for rank, each in enumerate(present[:top], 1):
        usual = f", and at most {each.usual} in a good log" if each.usual else ""
        title = (
            f"{rank}. {each.severity} {each.source}:{each.line} ({each.kind}, x{each.count}{usual})"
        )
        click.secho(printable(title), bold=True)
        head, *trace = marked(each.text, each.span)
        if len(trace) > _SHOWN_TRACE_LINES:
            trace[_SHOWN_TRACE_LINES - 2 :] = ["...", printable(each.cause)]
        lines = [
            *(f"    {printable(line)}" for line in each.before),
            *(f"  > {line}" for line in (head, *trace)),
        ]
        click.echo("\n".join([*lines, *(f"    {printable(line)}" for line in each.after), ""]))
    if len(present) > top:
        click.echo(f"And {len(present) - top} more, which --top shows.\n")
    if not present:
        click.echo("It has nothing that the good logs lack.")
    if missing:
        click.secho(f"Missing, though in every good log: {len(missing)}", bold=True)
    for each in missing[: max(_SHOWN_MISSING, top // 2)]:
        click.echo(printable(f"  - {each.source}:{each.line}: " + each.text.partition("\n")[0]))
