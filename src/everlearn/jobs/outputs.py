"""A folder with one output for each input, which stays right however often jobs write to it."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from everlearn.core.atomic import locked
from everlearn.core.compression import COMPRESSIONS
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.reading import Input, is_url
from everlearn.core.storage import file_system
from everlearn.io.documents import Documents
from everlearn.io.output import writing

WORK_FOLDER = ".everlearn"
"""Where an output folder keeps the record of its outputs and finished shards."""

_log = logging.getLogger(__name__)


class _Output(NamedTuple):
    stem: str
    """The input's name in the folder, before any suffix."""
    name: str
    holder: str
    """The place of the input's file, or of its archive."""


class OutputFolder:
    """Remembers which input each output is of, so that none changes its name or takes another's.

    Args:
        job: what writes the outputs. Those of another job in the same folder are left alone.
    """

    def __init__(self, folder: Path, job: str) -> None:
        self.folder = folder.absolute()
        self._shown, self._list = folder, self.folder / WORK_FOLDER / f"outputs-of-{job}.json"

    def planned(self, sources: Sequence[Input], suffixes: Sequence[str]) -> list[Path]:
        """Where each input's output would go. A suffix is added before that of any compression."""
        outputs = self._assigned(sources, suffixes, self._listed())
        return [self.folder / outputs[self._place(source.name)].name for source in sources]

    def without_outputs(self, inputs: list[Documents]) -> list[Documents]:
        """The inputs, less this folder's own outputs where a folder around it was named."""
        folder = self.folder.resolve()
        own = {folder / output.name for output in self._listed().values()}

        def is_own(source: Input) -> bool:
            is_around = source.root and Path(source.root).resolve() in folder.parents
            return bool(is_around) and Path(source.location).resolve() in own

        return [each for each in inputs if not is_own(each.source)] or inputs

    def claim(self, sources: Sequence[Input], suffixes: Sequence[str]) -> list[Path]:
        """Take the planned names, and move aside the outputs of inputs that have gone."""
        with explaining(f"write {self._shown}"):
            self._list.parent.mkdir(parents=True, exist_ok=True)
        with locked(self._list):
            listed = self._listed()
            outputs = self._assigned(sources, suffixes, listed)
            stale = self._stale(sources, outputs, listed)
            self._move_aside([listed.pop(place).name for place in stale])
            with writing(self._list) as file:
                file.write(json.dumps(listed | outputs).encode())
        if others := len(listed.keys() - outputs.keys()):
            _log.warning("%s also holds the results of %d other inputs", self._shown, others)
        return [self.folder / outputs[self._place(source.name)].name for source in sources]

    def _listed(self) -> dict[str, _Output]:
        try:
            stored = json.loads(self._list.read_bytes())
            listed = {place: _Output(*output) for place, output in stored.items()}
            names = [Path(name) for output in listed.values() for name in output[:2]]
            if any(name.anchor or os.pardir in name.parts for name in names):
                raise ValueError
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, TypeError, AttributeError):
            raise EverlearnError(f"{self._list} is damaged; write to a new folder") from None
        return listed

    def _assigned(
        self, sources: Sequence[Input], suffixes: Sequence[str], listed: dict[str, _Output]
    ) -> dict[str, _Output]:
        owners = {name: place for place, output in listed.items() for name in output[:2]}
        root = os.path.commonpath([_root_of(source) for source in sources])
        outputs = {}
        for source, suffix in zip(sources, suffixes, strict=True):
            place, parts = self._place(source.name), Path(_path_of(source.name)).parts[1:]
            if place in outputs:
                raise EverlearnError(f"{source.name} is given twice, and has only one output")
            # Where its path below the root is another's name, it takes in more of its path.
            depths = range(len(Path(root).parts) - 1, -1, -1)
            stems = [listed[place].stem] if place in listed else []
            for stem in (*stems, *(os.path.join(*parts[depth:]) for depth in depths)):
                names = stem, _with_suffix(stem, suffix)
                if all(owners.get(name, place) == place for name in names):
                    break
            else:
                raise EverlearnError(f"{source.name} would replace another input's output")
            holder = source.member.archive.name if source.member else source.name
            outputs[place] = _Output(*names, self._place(holder))
            owners |= dict.fromkeys(names, place)
        return outputs

    def _stale(
        self, sources: Sequence[Input], outputs: dict[str, _Output], listed: dict[str, _Output]
    ) -> list[str]:
        """The inputs whose outputs take another suffix, or that have left a folder of this job."""
        roots = {self._absolute(self._place(source.root)) for source in sources if source.root}
        within = tuple(root.rstrip("/\\") + ("/" if is_url(root) else os.sep) for root in roots)
        holders = {output.holder for output in outputs.values()}

        def is_stale(place: str, output: _Output) -> bool:
            if place in outputs:
                return outputs[place].name != output.name
            is_within = self._absolute(place).startswith(within)
            return is_within and (output.holder in holders or not self._exists(output.holder))

        return [place for place, output in listed.items() if is_stale(place, output)]

    def _move_aside(self, names: list[str]) -> None:
        """They are not deleted, since an input may have been removed only to free its space."""
        aside = Path(WORK_FOLDER, "stale")
        names = [name for name in names if (self.folder / name).is_file()]
        for name in names:
            with explaining(f"move {self._shown / name}"):
                (self.folder / aside / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(self.folder / name, self.folder / aside / name)
        if names:
            _log.warning(
                "Moved %d outputs whose inputs have gone or changed format, such as %s, to %s",
                *(len(names), names[0], self._shown / aside),
            )

    def _place(self, name: str) -> str:
        """The same from any working folder, and after inputs and outputs have moved together."""
        if is_url(name):
            return name
        path, folder = Path(name).absolute(), self.folder.resolve()
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        return os.path.relpath(path, folder) if path.drive == folder.drive else str(path)

    def _absolute(self, place: str) -> str:
        return place if is_url(place) else os.path.normpath(self.folder.resolve() / place)

    def _exists(self, place: str) -> bool:
        if not is_url(place):
            return os.path.exists(self._absolute(place))
        with Input(place).explaining():
            files, path = file_system(place)
            return files.exists(path)


def _path_of(name: str) -> str:
    return os.path.abspath(os.path.join(os.sep, name.partition("://")[2]) if is_url(name) else name)


def _root_of(source: Input) -> str:
    path, root = Path(_path_of(source.name)), Path(_path_of(source.root or source.name))
    return str(root if root in path.parents else path.parent)


def _with_suffix(name: str, suffix: str) -> str:
    stem, packing = os.path.splitext(name)
    keeps_packing = suffix == ".jsonl" and packing.lower() in COMPRESSIONS
    return stem + suffix + packing if keeps_packing else name + suffix
