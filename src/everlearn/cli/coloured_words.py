"""A classifier's explanation: a text with its words coloured by what they count for."""

from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.terminal import in_colour, printable

if TYPE_CHECKING:
    from everlearn.classify.explaining import Explanation

_FAINT, _STRONG = 0.15, 0.5
"""Shares of the strongest word's weight, from which a word is coloured, and bold too."""


def show(explanation: "Explanation", most_words: int) -> None:
    """Print the label, the text, and the strongest words, which need no colour to be read."""
    coloured, text, pieces, done = in_colour(), explanation.text, [], 0
    strongest = max((abs(weight) for *_, weight in explanation.spans), default=0) or 1
    for start, stop, weight in explanation.spans:
        word, share = printable(text[start:stop]), abs(weight) / strongest
        style: dict[str, Any] = {"fg": "green" if weight > 0 else "red", "bold": share >= _STRONG}
        pieces.append(printable(text[done:start].replace("\n", " ")))
        pieces.append(click.style(word, **style) if share >= _FAINT else word)
        done = stop
    click.echo(f"{printable(str(explanation.label))}  {explanation.confidence:.4f}")
    click.echo("  " + "".join(pieces), color=coloured)
    for title, words in (("for", explanation.words_for), ("against", explanation.words_against)):
        listed = "  ".join(f"{word} {weight:+.2f}" for word, weight in words[:most_words])
        click.echo(printable(f"  {title + ':':8} {listed}".rstrip()))
