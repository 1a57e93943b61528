"""Options that several suites share."""

from pathlib import Path

import click

kenlm_option = click.option(
    "--kenlm",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of KenLM's programs.  [default: PATH]",
)
