"""Which of a user's episodes a call may see: by scope, time and metadata."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from everlearn.core.errors import EverlearnError, one_of
from everlearn.memory.checks import Time, as_metadata, as_scope, as_time

Where = Mapping[str, Any]

_ORDERS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = ("eq", "ne", "in", *_ORDERS)
# A stored list matches if one of its items does.
_HAS = (
    "EXISTS (SELECT 1 FROM json_each(metadata) AS field, json_each(CASE field.type WHEN 'array'"
    " THEN field.value ELSE json_array(field.value) END) AS item WHERE field.key = ? AND {})"
)


@dataclass(frozen=True)
class Filter:
    """SQL to put after a WHERE clause on `episodes`, and its values. It is empty for all."""

    sql: str = ""
    values: tuple[object, ...] = ()

    def also(self, test: str, *values: object) -> "Filter":
        """This filter with one more condition."""
        return Filter(f"{self.sql} AND {test}", (*self.values, *values))


EVERYTHING = Filter()


def as_filter(
    scope: str | None = None,
    where: Where | None = None,
    since: Time | None = None,
    until: Time | None = None,
) -> Filter:
    """`since` is the first moment that passes, and `until` the first that does not."""
    plain = {
        "scope = ?": as_scope(scope),
        "time >= ?": as_time("since", since),
        "time < ?": as_time("until", until),
    }
    tests: list[tuple[str, list[object]]] = [
        (sql, [value]) for sql, value in plain.items() if value is not None
    ]
    if not isinstance(where, Mapping | None):
        raise EverlearnError(f"where must be a mapping of metadata, not {type(where).__name__}")
    for key, wanted in orjson.loads(as_metadata(where)).items():
        if not isinstance(wanted, dict):
            wanted = {"in" if isinstance(wanted, list) else "eq": wanted}
        if not wanted:
            raise EverlearnError(f"the condition on {key!r:.60} is empty")
        tests += [_test(key, operator, value) for operator, value in wanted.items()]
    return Filter(
        "".join(f" AND {sql}" for sql, _ in tests),
        tuple(value for _, values in tests for value in values),
    )


def _test(key: str, operator: str, value: object) -> tuple[str, list[object]]:
    one_of("operator", operator, _OPERATORS)
    options = value if operator == "in" and isinstance(value, list) else [value]
    if any(not isinstance(each, str | int | float) for each in options):
        raise EverlearnError(f"{key!r:.60} can be compared only with text, numbers and booleans")
    if operator in _ORDERS:
        # SQLite puts all text after all numbers, which would let "abc" pass as over 5.
        kinds = "('text')" if isinstance(value, str) else "('integer', 'real')"
        test = f"item.type IN {kinds} AND item.value {_ORDERS[operator]} (SELECT * FROM {{ids}})"
        return _HAS.format(test), [key, options]
    sql = _HAS.format("item.value IN {ids}")
    return f"NOT {sql}" if operator == "ne" else sql, [key, options]
