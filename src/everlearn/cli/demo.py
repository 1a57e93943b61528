"""The `demo` command."""

import click

import everlearn
from everlearn.cli.terminal import human_size, print_table, printable

_PROMPTS = (
    "The return value of the ",
    "    def __init__(self",
    '"GET /api/',
    "GREEK CAPITAL LETTER O",
)
_LINES = (
    '10.0.3.17 - - [02/Mar/2031:10:15:42 +0000] "GET /api/orders HTTP/1.1" 200 1532',
    '10.0.3.17 - - [02/Mar/2031:10:15:42 +0000] "GET /../../etc/passwd HTTP/1.0" 400 0',
    "An exception is raised if the object has no attribute of that name.",
    "Name an no of raised that the is exception if attribute has object.",
    "zxq jvkw pfft qqzj xkcv wmbz",
)


@click.command()
def demo() -> None:
    """Learn unlike sources in turn, and show that none is forgotten."""
    from everlearn.bench import backward_transfer
    from everlearn.bench.domains import learn_in_turn, split
    from everlearn.bench.samples import demo_sources

    model = everlearn.StreamModel()
    domains = [split(name, text) for name, text in demo_sources().items()]
    matrix = learn_in_turn(model, domains).matrix
    click.echo("Bits per byte on held-out text, after learning each source (lower is better):\n")
    print_table(
        [["", *(f"+{domain.name}" for domain in domains)]]
        + [
            [d.name, *(f"{bits:.3f}" for bits in row)]
            for d, row in zip(domains, matrix, strict=True)
        ]
    )
    click.echo(
        f"\nThe first source scored {matrix[0, 0]:.3f} when it was new, and {matrix[0, -1]:.3f} at "
        f"the end.\nMean forgetting: {backward_transfer(matrix):+.3f} bits per byte. From "
        f"{human_size(model.bytes_learned)} of unlabelled text, the model found "
        f"{len(model.regimes)} regimes.\n\nCompletions:\n"
    )
    for prompt in _PROMPTS:
        completion = model.complete(prompt, max_bytes=48).split("\n")[0]
        click.echo(f"  {prompt}{click.style(printable(completion), bold=True)}")
    click.echo("\nScores:\n")
    for line, bits in zip(_LINES, model.score_many(_LINES), strict=True):
        click.echo(f"  {bits:6.3f}  {line}")
    click.echo("\nTry your own text:\n\n  everlearn learn my.model FOLDER")
    click.echo("  everlearn score my.model FILE --by line")
