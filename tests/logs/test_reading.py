from datetime import UTC, datetime

import numpy as np
import pytest

from everlearn.logs.messages.shapes import Shape
from everlearn.logs.reading import lexicon
from everlearn.logs.reading.records import read_records, whole_records
from everlearn.logs.reading.stamps import Calendar

JAVA = """2031-03-03 10:00:00 ERROR could not save the order
java.lang.IllegalStateException: no session
\tat shop.Orders.save(Orders.java:31)
Caused by: java.sql.SQLException: pool is closed
\tat shop.Pool.take(Pool.java:9)
\t... 4 more"""
PYTHON = """Traceback (most recent call last):
  File "a.py", line 3, in <module>
    load()
KeyError: 'x'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "a.py", line 5, in <module>
    raise Stop("no key")
shop.Stop: no key"""
GO = """panic: runtime error: index out of range [3]

goroutine 1 [running]:
main.pick(0x3)
\t/src/main.go:8 +0x1d
created by main.main
\t/src/main.go:4 +0x25"""
NODE = """TypeError: cart is not iterable
    at total (/app/cart.js:3:9)
    at run (/app/main.js:8:1)"""
KUBERNETES = "\n".join(f"2031-03-03T10:00:00.5Z stderr F {line}" for line in JAVA.splitlines())
SYSLOG = "\n".join(f"Mar  3 10:00:00 web shop[7]: {line}" for line in JAVA.splitlines())


def words(line):
    return Shape.of(read_records(line.encode()), 0).codes


def times(*lines):
    records = read_records("\n".join(lines).encode())
    return Calendar().times(records.text, records.rows)


@pytest.mark.parametrize(
    "variable",
    [
        *("2031-03-04T05:06:07.089+01:00", "04/Mar/2031:05:06:07", "Mar  4", "Tuesday"),
        *("10.0.0.1:8080", "fe80::1ff:fe23:4567", "ab:cd:ef:01:23:45", "0x7ffe", "-12.5", "3 ms"),
        *("abcdefab-12ab-4cde-aaaa-0123456789ab", "/var/error/x?q=fatal", r"C:\Temp\a", "\x1b[31m"),
    ],
)
def test_times_ids_and_addresses_are_no_words(variable):
    assert words(f"at [{variable}] marked") == words("at marked")


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("2031-03-03 10:00:00,1 WARN [main] slow", lexicon.WARNING),
        ("[Mon Mar 03 10:00:00 2031] [core:error] gone", lexicon.ERROR),
        ("F0303 10:00:00.1 7 main.go:9] gone", lexicon.FATAL),
        ("03-03 10:00:00.1 17 18 E Camera: gone", lexicon.ERROR),
        ('{"msg": "an error was expected", "severity": "DEBUG"}', lexicon.DEBUG),
        ('{"level":50,"msg":"gone"}', lexicon.ERROR),
        ('msg="all fine" level=crit', lexicon.FATAL),
        ("10:00:00 retrying after an error in step 3", lexicon.NO_LEVEL),
    ],
)
def test_a_line_has_its_own_level(line, level):
    assert read_records(line.encode()).rows[0]["level"] == level


def test_fields_may_come_in_any_order_and_be_spaced_in_any_way():
    one = '{"level":"warn","msg":"slow query","table":"orders","ms":3,"note":"a b"}'
    other = '{"note": "c d e", "table": "orders", "msg": "slow query", "level": "warn"}'
    assert words(one) == words(other) == words('table=orders level=warn msg="slow query"')
    assert words(one) != words(one.replace("slow", "fast"))


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (JAVA, "Caused by: java.sql.SQLException: pool is closed"),
        (KUBERNETES, "Caused by: java.sql.SQLException: pool is closed"),
        (SYSLOG, "Caused by: java.sql.SQLException: pool is closed"),
        (PYTHON, "shop.Stop: no key"),
        (GO, ""),
        (NODE, ""),
    ],
)
@pytest.mark.parametrize("piece", [7, 10_000])
def test_a_stack_trace_is_one_record_however_it_arrives(trace, cause, piece):
    text = f"2031-03-03 09:59:59 INFO fine\n{trace}\nKernel panic\n".encode()
    pieces = [text[at : at + piece] for at in range(0, len(text), piece)]
    found = [
        (line + batch.rows[at]["line"], batch.text_of(at).decode(), batch.cause_of(at).decode())
        for batch, line in whole_records(pieces)
        for at in range(len(batch))
    ]
    assert found[1:] == [(2, trace, cause), (3 + trace.count("\n"), "Kernel panic", "")]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S,123", "%b %d %H:%M:%S host", "%y%m%d %H%M%S"),
        *("1.2.3.4 - - [%d/%b/%Y:%H:%M:%S +0100]", "%y/%m/%d %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"),
        *("%d.%m.%Y %H:%M:%S", "I%m%d %H:%M:%S.1", "[%a %b %d %H:%M:%S %Y]", "%H:%M:%S", "%s.5"),
        '{"msg": "due 01:00:00", "ts": %s123}',
    ],
)
def test_stamps_keep_their_distance_over_noon_and_midnight(form):
    start, steps = datetime(2031, 2, 1, 11, tzinfo=UTC).timestamp(), [0, 7200, 45_000, 47_000]
    found = times(*(f"{datetime.fromtimestamp(start + step):{form}} served" for step in steps))
    assert found - found[0] == pytest.approx(steps)


def test_a_zone_counts_and_a_clock_in_a_message_does_not():
    found = times(
        "2031-03-03T10:00:00+02:00 a",
        "2031-03-03T08:00:00Z b",
        "the call lasted for about 00:10:05",
    )
    assert found[0] == found[1] == datetime(2031, 3, 3, 8, tzinfo=UTC).timestamp()
    assert np.isnan(found[2])


def test_numbers_come_in_one_unit():
    numbers = read_records(b"took 1.5s then 20 ms, 2KB at 93% as pid=7 in job[3]").numbers
    assert numbers["value"] == pytest.approx([1.5, 0.02, 2048, 93])
