"""Each user's adapter versions: their rows, their folders, and which one is in use."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import xxhash

from everlearn.core.atomic import replacing
from everlearn.core.errors import EverlearnError, ModelFileError, explaining
from everlearn.memory.derived import JUDGED, Adapters

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


@dataclass(frozen=True)
class Version:
    """One adapter that was swapped in."""

    id: int
    time: float
    loss_before: float
    loss_after: float
    """On held-out rewordings, in nats a token."""
    general_change: float
    """Its loss on general text over the base model's, less 1."""
    learned: int
    """How many facts and episodes it has been trained on."""
    active: bool


class Versions(Adapters):
    """Every method needs a transaction, so that no process sweeps a folder that another writes."""

    def all(self, user: str) -> list[Version]:
        """The oldest first."""
        active = self.active(user)
        rows = self._database.run(
            "SELECT id, time, loss_before, loss_after, general_change,"
            " (SELECT count(*) FROM learned WHERE version = id)"
            " FROM versions WHERE user = ? ORDER BY id",
            user,
        )
        return [Version(*row, active=row[0] == active) for row in rows]  # type: ignore[misc]

    def activate(self, user: str, version: int | None) -> None:
        """Have a version serve, or none."""
        if version is not None and version not in (each.id for each in self.all(user)):
            raise EverlearnError(f"user {user!r} has no adapter version {version}")
        if version is not None and (refusal := self.refusal(version)):
            raise EverlearnError(f"adapter version {version} was withdrawn: {refusal}")
        self._database.run("UPDATE users SET active = ? WHERE user = ?", version, user)

    def judge(self, user: str, version: int, refusal: str) -> None:
        """Note the guard's verdict. A version that it refuses stops serving, and is owed anew."""
        self._database.set(f"{JUDGED}{version}", refusal)
        if refusal and self.active(user) == version:
            self._replace_active(user, version)

    def reconsider(self, user: str) -> None:
        """Have the next rounds take up every statement that the active version has not learned."""
        self._database.run("UPDATE users SET considered = 0 WHERE user = ?", user)

    def due(self, new_statements: int | None) -> list[str]:
        """The users who are owed a rebuilt adapter, or who have said that much since the last."""
        if new_statements is None:
            return self._database.column("SELECT user FROM users WHERE rebuild")
        return self._database.column(
            "SELECT user FROM users WHERE rebuild OR ? <="
            " (SELECT count(*) FROM facts WHERE user = users.user AND id > considered)"
            " + (SELECT count(*) FROM episodes WHERE user = users.user AND id > considered"
            "    AND EXISTS (SELECT 1 FROM statements WHERE episode = id))",
            new_statements,
        )

    def learned(self, version: int | None) -> set[int]:
        """The ids of the facts and episodes that a version was trained on."""
        return set(self._database.column("SELECT item FROM learned WHERE version = ?", version))

    def files(self, version: int) -> dict[str, bytes]:
        """A version's PEFT files by name, once their checksum is found right."""
        with explaining(f"read adapter version {version}", ModelFileError):
            found = {
                name: (self._folder(version) / name).read_bytes() for name in (CONFIG, WEIGHTS)
            }
        if _checksum(found) != self._database.value(
            "SELECT checksum FROM versions WHERE id = ?", version
        ):
            raise ModelFileError(f"adapter version {version} is damaged; roll back to another")
        return found

    def publish(
        self,
        user: str,
        files: Mapping[str, bytes],
        losses: tuple[float, float, float],
        learned: Collection[int],
        most: int,
    ) -> int:
        """The files are on disk before the commit that makes them the active version."""
        database = self._database
        version = database.value(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(user, time.time(), *losses, _checksum(files)),
        )
        database.run_many(
            "INSERT INTO learned VALUES (?, ?)", ((version, item) for item in learned)
        )
        with explaining(f"write {self._root}", ModelFileError):
            self._folder(version).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                with replacing(self._folder(version) / name) as temporary:
                    temporary.write_bytes(content)
        self.judge(user, version, "")
        self.activate(user, version)
        database.run(
            "DELETE FROM versions WHERE id IN {ids}", [each.id for each in self.all(user)[:-most]]
        )
        return version


def _checksum(files: Mapping[str, bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(files[CONFIG] + files[WEIGHTS])
