"""What callers pass to an assistant, checked."""

from everlearn.core.errors import EverlearnError

LONGEST_NAME = 256


def as_text(name: str, value: object, longest: int | None = None, *, empty: bool = False) -> str:
    if not isinstance(value, str):
        raise EverlearnError(f"{name} must be text, not {type(value).__name__}")
    if not empty and not value.strip():
        raise EverlearnError(f"{name} is empty")
    if longest and len(value) > longest:
        raise EverlearnError(f"{name} has {len(value):,} characters; the limit is {longest:,}")
    # Neither SQLite nor a tokenizer takes half of a surrogate pair.
    return value.encode(errors="replace").decode()


def as_user(user: object) -> str:
    name = as_text("user", user, LONGEST_NAME)
    if name != user or "\0" in name:  # Mending it could make it another user's name.
        raise EverlearnError("a user's name must be valid Unicode, with no NUL")
    return name
