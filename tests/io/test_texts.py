"""Each kernel that handles whole batches, beside the standard library's way for one record."""

import csv
import io
import json
import re
import sys
import unicodedata
from random import Random

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from everlearn.core.display import printable
from everlearn.io import spelling
from everlearn.io.json_scan import leading_items, strings_named
from everlearn.io.plain import plain_string, plain_text, plain_texts
from everlearn.io.records.quoting import Spelling
from everlearn.io.table_scan import regular_rows
from everlearn.io.texts import Texts, joined, line_ends

seeded = settings(deadline=None, derandomize=True, max_examples=150)


def made_of(*pieces, size=40):
    return st.lists(st.sampled_from(pieces), max_size=size).map(pieces[0][:0].join)


BYTES = made_of(b"a", b"b", b" ", b"\t", b"\x0b", b"\n", b"\r", b"\0", b"\xff", b"x" * 31)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner | st.text(), max_size=3)
        | st.dictionaries(st.sampled_from(["text", "é"]), inner | st.text(), max_size=2)
    ),
    max_leaves=6,
)


@seeded
@given(st.lists(BYTES, max_size=8), made_of(b"a", b"b", b"x", size=3).filter(len))
def test_texts_behave_as_a_list_of_bytes(items, part):
    texts = Texts.of(items)
    assert list(texts) == [texts[at] for at in range(len(texts))] == items
    assert list(texts[::-2]) == items[::-2]
    assert list(texts.stripped()) == [item.strip() for item in items]
    assert list(texts.unindented()) == [re.sub(rb"\n\s*", b"", item) for item in items]
    assert texts.strings() == [item.decode(errors="surrogateescape") for item in items]
    places = texts.containing(part)
    assert places.tolist() == [at for at, item in enumerate(items) if part in item]
    changed = texts.replaced(places, [b"!"] * len(places))
    expected = [b"<" + item + (b"!" if part in item else item) for item in items]
    assert joined(b"<", texts, changed) == b"".join(expected)


@seeded
@given(BYTES)
def test_lines_are_found_and_counted(block):
    assert list(Texts.lines(block)) == [line.removesuffix(b"\n") for line in io.BytesIO(block)]
    assert line_ends(block) == len((block + b"x").splitlines()) - 1


@seeded
@given(st.lists(st.floats() | st.floats(0, 120) | st.integers(0, 10**6).map(lambda n: n / 16000)))
@example([0.0, -0.0, 0.0005, 0.0625, 9.9995, 9.99951, 98.9996, 99.9996, 1e308])
def test_numbers_are_spelled_as_python_spells_them(numbers):
    values = np.array(numbers, np.float64)
    assert list(spelling.rounded(values)) == [b"%6.3f" % number for number in numbers]
    expected = [number if np.isfinite(number) else None for number in numbers]
    assert list(map(json.loads, spelling.spelled(values, b"null"))) == expected


def test_whole_numbers():
    numbers = [0, 9, 10, 12345, 2**63 - 1]
    assert spelling.whole_numbers(np.array(numbers)).strings() == list(map(str, numbers))


@pytest.mark.parametrize("stray", [[], [b"\xff", b"a\xe2\x80"]])
def test_no_character_that_a_terminal_obeys_is_missed(stray):
    codes = [*range(0x3000), 0xD7FF, 0xE000, 0x1F600]
    texts = [("x" * (code % 40) + chr(code)).encode() for code in codes] + stray
    assert spelling.printable_texts(Texts.of(texts)).strings() == list(map(printable, texts))


@seeded
@given(
    st.lists(made_of("e", "\u0301", "\xa0", "\u202f", "\n", "é", "\udcc2", "x" * 63), max_size=6)
)
def test_long_texts_get_the_plain_form_that_short_ones_do(strings):
    strings = [*strings, "é" * 1000, *strings]
    texts = [each.encode(errors="surrogateescape") for each in strings]
    expected = [plain_string(each).encode(errors="surrogateescape") for each in strings]
    assert list(plain_texts(texts)) == list(plain_texts(Texts.of(texts))) == expected
    assert plain_text(b"|".join(texts)) == b"|".join(expected)


@seeded
@given(st.text(), VALUES, VALUES, st.booleans(), st.sampled_from([(",", ":"), (" ,\t", " : ")]))
def test_a_string_is_taken_from_any_object(text, before, after, ensure_ascii, separators):
    record = {"tex": before, "text": text + "x" * 40 + text, "texts": after}
    line = json.dumps(record, ensure_ascii=ensure_ascii, separators=separators).encode()
    found = strings_named("text", Texts.lines(line + b"\n " + line + b" "))
    assert found.strings() == [record["text"]] * 2


@seeded
@given(st.lists(st.tuples(st.text(), VALUES), min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_the_objects_before_a_cut_are_taken(pairs, indent):
    records = [{"other": other, "text": text} for text, other in pairs]
    text = json.dumps([*records, {"text": "é"}], indent=indent, ensure_ascii=False).encode()
    found = leading_items("text", text[: text.rindex("é".encode()) + 1], False)
    assert list(map(json.loads, found.stored)) == records
    assert found.lines.tolist() == [text.count(b"\n", 0, at) for at in found.stored.starts]
    assert (found.strings.strings(), found.in_array) == ([text for text, _ in pairs], True)


@pytest.mark.parametrize(
    "lines", [b'{"a":\n"b"}', b'\n{"a":"b"}', b'{"a":"b"} {"a":"b"}', b'{"a":"\n"}']
)
def test_an_object_must_fill_its_own_line(lines):
    assert strings_named("a", Texts.lines(lines)) is None


def test_the_scanner_takes_no_line_that_the_parser_reads_otherwise():
    line = rb'{"text":"a","b":[1,-0.5e+3,{"text":true},[],{},false],"te\u0078t":"\ud83d\ude00\n"}'
    taken = 0
    for at in range(len(line)):
        for new in (b"", *(bytes([byte]) for byte in b'{}[]",:\\ 01-.eEdu\0\xff')):
            for changed in (line[:at] + new + line[at:], line[:at] + new + line[at + 1 :]):
                if found := strings_named("text", Texts.lines(changed)):
                    assert found.strings() == [json.loads(changed.decode())["text"]]
                    taken += 1
    assert taken > len(line)


@pytest.mark.parametrize("rest", [b"[" * 70 + b"]" * 70 + b"}", b"9" * 5000 + b"}", b"NaN}", b'"'])
def test_the_scanner_leaves_what_is_unusual(rest):
    assert strings_named("text", Texts.lines(b'{"text": "a", "b": ' + rest)) is None


@seeded
@given(
    st.lists(st.tuples(*[made_of("a", ",", '"', " ", "\n", "\r\n", "é", "x" * 31, size=6)] * 2)),
    st.sampled_from(["\n", "\r\n"]),
)
def test_rows_are_split_as_they_were_written(pairs, end):
    rows, file = [("1", *pair) for pair in pairs], io.StringIO()
    sizes = [csv.writer(file, lineterminator=end).writerow(row) for row in [("0", "", ""), *rows]]
    whole = file.getvalue().encode()
    found = regular_rows(whole + b'2,"still\nopen\n', Spelling(","), 3, [2, 1])
    assert (len(found.stored), found.size) == (len(sizes), len(whole))
    assert joined(found.stored, end.encode()) == whole
    assert found.lines[-1] == len(whole.splitlines())
    for column, place in zip(found.columns, [2, 1], strict=True):
        assert column.strings()[1:] == [row[place].replace("\r\n", "\n") for row in rows]


@pytest.mark.parametrize("row", [b"1", b"1,2,3", b'"1"2,3', b"", b" ,", b'"",""', b"1,\xff"])
def test_an_irregular_row_is_left_to_the_parser(row):
    assert regular_rows(b"a,b\n" + row + b"\n", Spelling(","), 2, [0]) is None


def test_no_white_space_passes_for_a_row():
    for space in filter(str.isspace, map(chr, range(sys.maxunicode))):
        row = f'"{space}"\n'.encode()
        assert regular_rows(row, Spelling(","), 1, [0]) is None


def test_no_line_that_composing_would_change_is_missed():
    characters = [chr(code) for code in range(0xA1, 0x10000) if not 0xD800 <= code < 0xE000]
    apart = [unicodedata.normalize("NFD", each) for each in characters]
    nearly = [unicodedata.normalize("NFC", each[:-1]) + each[-1] for each in apart]
    marks = [each for each in characters if unicodedata.category(each)[0] == "M"]
    bases = [each[0] for each in apart[:9000] if len(each) > 1] + characters[:9000]
    rng = Random(1)
    mixed = [rng.choice(bases) + "".join(rng.choices(marks, k=1 + at % 3)) for at in range(30_000)]
    text = "\n".join([*characters, *apart, *nearly, *mixed])
    assert plain_text(text.encode()).decode().split("\n") == [*map(plain_string, text.split("\n"))]
