"""Errors that name a user's mistake. Anything else that escapes is a bug."""

import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral, Real


class EverlearnError(Exception):
    """A mistake in what everlearn was given, explained in one line."""


class ModelFileError(EverlearnError):
    """A model file is missing, damaged, of another kind, or cannot be written."""


class ConflictError(ModelFileError):
    """Saving would discard what another writer saved in the meantime."""


class DamagedInputError(EverlearnError):
    """An input is cut off or corrupt, so the rest of it cannot be read."""


class MissingExtraError(EverlearnError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def explaining(action: str, kind: type[EverlearnError] = EverlearnError) -> Iterator[None]:
    """Turn a refusal by the operating system into "cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot {action}: {error.strerror or error}") from error


def pip_command(arguments: str) -> str:
    """The command that installs into this environment, where another's pip would miss everlearn."""
    return f"{shlex.quote(sys.executable)} -m pip install {arguments}"


@contextmanager
def needing(pip_arguments: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that names the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "a package").partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs {package}; install it with: {pip_command(pip_arguments)}"
        ) from error


def needing_extra(extra: str, purpose: str) -> AbstractContextManager[None]:
    """As `needing`, for one of everlearn's extras."""
    return needing(f"'everlearn[{extra}]'", purpose)


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return a setting as an int, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EverlearnError(f"{name} must be a whole number of at least {least:,}, not {value!r}")
    if most is not None and int(value) > most:
        raise EverlearnError(f"{name} must be at most {most:,}, not {value!r}")
    return int(value)


def real_number(name: str, value: object, least: float, most: float) -> float:
    """Return a setting as a float, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise EverlearnError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return a setting that names one of `choices`, or list them."""
    if not isinstance(value, str) or value not in choices:
        raise EverlearnError(f"unknown {name} {value!r:.60}; choose from {', '.join(choices)}")
    return value
