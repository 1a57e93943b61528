"""Reading stored results, and writing the page."""

from collections.abc import Iterable, Iterator

from pydantic import TypeAdapter, ValidationError

from everlearn.bench.report.page import SIGNATURE, render
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.reading import Input
from everlearn.jobs.experiments.results import Results
from everlearn.jobs.experiments.runner import write

_LARGEST_FILE = 256 << 20
_FORMAT = TypeAdapter(Results)


def read_results(path: PathLike) -> list[Results]:
    """The results in a file that `--json` printed, or in a folder of `--out`, oldest first."""
    path = as_path(path)
    if not path.is_dir():
        return list(_parsed(Input(str(path))))
    with explaining(f"read {path}"):
        files = sorted(path.glob("*.json"), key=lambda file: (file.stat().st_mtime_ns, file))
    found = [results for file in files for results in read_results(file)]
    if not found:
        raise EverlearnError(f"{path} holds no results; if its suite did not end, run it again")
    return found


def write_report(paths: Iterable[PathLike], output: PathLike) -> None:
    """Write the page. It replaces an earlier report, and no other kind of file."""
    output = as_path(output)
    with explaining(f"write {output}"):
        if output.is_file() and output.stat().st_size:
            with output.open("rb") as file:
                if file.read(len(SIGNATURE)) != SIGNATURE.encode():
                    raise EverlearnError(f"{output} exists and is no report; choose another name")
        if not output.parent.is_dir() or (output.exists() and not output.is_file()):
            raise EverlearnError(f"cannot write {output}: it is not a file in an existing folder")
    write(output, render([results for path in paths for results in read_results(path)]).encode())


def _parsed(source: Input) -> Iterator[Results]:
    text = bytearray()
    for block in source.blocks():
        text += block
        if len(text) > _LARGEST_FILE:
            raise EverlearnError(f"{source.name} is over the limit of {_LARGEST_FILE >> 20} MiB")
    # Several suites may have been appended to one file, a line each; one may have been indented.
    lines = [line for line in text.split(b"\n") if line.strip()]
    one_each = lines and lines[0].rstrip().endswith(b"}")
    for document in lines if one_each else [text]:
        try:
            yield _FORMAT.validate_json(document)
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"][:3]), first["msg"]])
            raise EverlearnError(f"{source.name} holds no benchmark results ({fault})") from error
