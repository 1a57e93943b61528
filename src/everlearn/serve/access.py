"""Who may call the server, and as which user."""

import contextlib
import hashlib
import ipaddress
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from everlearn.core.errors import EverlearnError, explaining
from everlearn.serve.errors import RefusalError

_SHORTEST_KEY = 16


def is_loopback(host: str | None) -> bool:
    """Whether only this machine can reach an address."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


@dataclass(frozen=True)
class Caller:
    """What a request's key allows."""

    user: str | None = None
    """The user that its key is bound to."""
    is_proxy: bool = False

    def acting_as(self, *named: str | None) -> str | None:
        """The user that the key and every place in the request agree on, if any names one."""
        names = {name for name in named if name is not None}
        if self.user is not None:
            if names - {self.user}:
                raise RefusalError(403, "this key is bound to another user", "wrong_user", "user")
            return self.user
        if len(names) > 1:
            raise RefusalError(403, "the request names two different users", "wrong_user", "user")
        return next(iter(names), None)


@dataclass(frozen=True)
class Access:
    """The address that is served, and the keys that open it. Without keys it must be loopback."""

    host: str = "127.0.0.1"
    keys: Mapping[bytes, Caller] = field(default_factory=dict, repr=False)
    """By the hash of each key, so that the time of a look-up tells nothing of it."""

    def __post_init__(self) -> None:
        if not self.keys and not is_loopback(self.host):
            raise EverlearnError(
                f"serving on {self.host or 'every address'} needs API keys; pass --keys FILE"
            )

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Keep out web pages, which a browser would let reach a loopback address."""
        if self.keys:  # Another site's page has no key, and a TLS proxy sends its own Host.
            return
        host, name = headers.get("host", ""), None
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{host}").hostname
        if not is_loopback(name) or "@" in host:
            message = "without --keys, this server answers only to a loopback Host"
            raise RefusalError(403, message, "foreign_host")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            raise RefusalError(403, "this server answers no other site's pages", "foreign_origin")

    def caller(self, headers: Mapping[str, str]) -> Caller:
        """Whose key the request carries. Refuses a wrong one."""
        if not self.keys:
            return Caller()
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or _hashed(key.strip()) not in self.keys:
            raise RefusalError(401, "send a valid API key as a bearer token", "invalid_api_key")
        return self.keys[_hashed(key.strip())]


def read_keys(path: Path) -> dict[bytes, Caller]:
    """A TOML file with `proxies = ["KEY"]` and a table `[users]` of `name = "KEY"`."""
    try:
        with explaining(f"read {path}"):
            given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise EverlearnError(f"{path} is not TOML in UTF-8: {error}") from error
    users, proxies = given.pop("users", {}), given.pop("proxies", [])
    if (
        given
        or not isinstance(users, dict)
        or not isinstance(proxies, list)
        or not (users or proxies)
    ):
        raise EverlearnError(
            f"{path} must hold only a list `proxies` and then a table [users], with a key in one"
        )
    if not all(user.strip() for user in users):
        raise EverlearnError(f"{path}: a user's name is empty")
    pairs = [(key, Caller(user)) for user, key in users.items()]
    pairs += [(key, Caller(is_proxy=True)) for key in proxies]
    if not all(
        isinstance(key, str) and key.isascii() and len(key.strip()) >= _SHORTEST_KEY
        for key, _ in pairs
    ):
        raise EverlearnError(
            f"{path}: each key must be ASCII text of {_SHORTEST_KEY} characters or more"
        )
    keys = {_hashed(key.strip()): caller for key, caller in pairs}
    if len(keys) < len(pairs):
        raise EverlearnError(f"{path}: a key is given twice")
    return keys


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
