import csv
import gzip
import io
import json
import math

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import EverlearnError
from everlearn.core import reading
from everlearn.core.reading import Dialect, Input
from everlearn.io.documents import find_documents
from everlearn.io.records import (
    BadRecords,
    as_number,
    as_text,
    column_names,
    headers,
    open_records,
)

TEXTS = [b"plain", b'with, "quotes"', b"two\nlines", "é".encode()]
CSV = 'id,text\n1,plain\n2,"with, ""quotes"""\n3,"two\nlines"\n4,é\n'
JSONL = "".join(json.dumps({"text": text.decode()}) + "\n" for text in TEXTS)


def texts_of(source, field="text", bad=None):
    batches = open_records(source, {field: as_text}, bad=bad)
    return [text for batch in batches for text in batch.columns[0]]


def rewritten(source, values):
    records, file = open_records(source, {"text": as_text}), io.BytesIO()
    writer = records.writer(file, "score", replaces=["score"])
    for batch in records:
        writer.write(records, batch, np.array(values[: len(batch)]))
    writer.close()
    return file.getvalue()


SAVED = {
    "clean.csv": CSV,
    "capitals.CSV": CSV.replace("id,text", "ID,Text "),
    "semicolons.csv": CSV.replace(",", ";").replace("with;", "with,"),
    "tabs.tsv": CSV.replace(",", "\t").replace("with\t", "with,"),
    "padded.csv": CSV.replace(",", ", ").replace("with, ", "with,"),
    "title.csv": "Export of 2 March,\n\n" + CSV,
    "hint.csv": "sep=,\n" + CSV,
    "empty-rows.csv": CSV.replace("\n2", "\n\n  \n,\n2") + ",\n\n",
    "trailing.csv": 'id,text,\n1,plain,\n2,"with, ""quotes""",\n3,"two\nlines",\n4,é,\n',
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16.csv": CSV.encode("utf-16"),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "clean.jsonl": JSONL,
    "capitals.jsonl": JSONL.replace('"text"', '"Text"'),
    "windows.ndjson": ("\n" + JSONL + " \n").replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_records_read_the_same_however_they_were_saved(save, name):
    assert texts_of(save(name, SAVED[name])) == TEXTS


@pytest.mark.parametrize("name", ["clean.csv", "semicolons.csv", "title.csv", "trailing.csv"])
def test_a_header_is_found_without_knowing_its_names(save, name):
    assert column_names(save(name, SAVED[name])) == ["id", "text"]


@given(st.lists(st.text("ab ,;\t\"'\n", min_size=1), min_size=1))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    assert texts_of(Input(str(path))) == [text.encode() for text in texts]


def test_rows_span_batches(save, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK", 1)
    monkeypatch.setattr(headers, "ROWS_SEARCHED", 1)
    assert texts_of(save("rows.csv", CSV)) == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", b'{"text": "caf\xe9", "x": NaN}'), ("a.csv", b"text\ncaf\xe9")],
)
def test_records_that_are_not_utf8_need_their_encoding(save, name, content):
    source = save(name, content)
    with pytest.raises(EverlearnError, match=r"line \d: not UTF-8.*--encoding"):
        texts_of(source)
    named = Input(source.location, dialect=Dialect("cp1252"))
    assert texts_of(named) == ["café".encode()]
    assert "café" in rewritten(named, [1.0]).decode()


def test_quotes_in_tsv_may_be_meant_literally(save):
    source = save("a.tsv", 'text\tid\n"Hi" she said\t1\n"open\t2\nlast\t3\n')
    assert texts_of(source) == [b'"Hi" she said', b'"open', b"last"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n{"text": "c"}', "expected one JSON object"),
        ("a.jsonl", '{"text": "a"}\n\n["text"]\n{"text": "c"}', "not an array"),
        ("a.jsonl", '{"text": "a"}\n\n' + "[" * 100_000 + '\n{"text": "c"}', "recursion"),
        ("a.jsonl", '{"text": "a"}\n\n{"body": "b"}\n{"text": "c"}', "it has body"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": null}\n{"text": "c"}', "is null, not text"),
        ("a.csv", "id,text\n1,a\n2,b,extra\n3,c", "this row 3"),
        ("a.csv", "id,text\n1,a\n2\n3,c", "this row 1"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,"c"', "a quote is out of place"),
    ],
    ids=range(8),
)
def test_a_bad_record_is_reported_or_set_aside(save, name, content, cause):
    source, bad = save(name, content), BadRecords(limit=1, file=io.BytesIO())
    with pytest.raises(EverlearnError, match=f"{name}, line 3: .*{cause}"):
        texts_of(source)
    assert texts_of(source, bad=bad) == [b"a", b"c"]
    assert json.loads(bad.file.getvalue())["record"] == content.split("\n")[2]
    with pytest.raises(EverlearnError, match="more than 1 bad records"):
        texts_of(source, bad=bad)


def test_a_row_of_many_lines_is_limited_too(save, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(EverlearnError, match=r"line 2: .*limit of 1 MiB"):
        texts_of(save("a.csv", 'id,text\n1,"' + ("x" * 999 + "\n") * 2000 + '"\n'))


def test_several_fields_with_their_own_types(save):
    fields = {"stars": as_number, "text": as_text}
    (batch,) = open_records(save("a.csv", "text,stars\ngood,4.5\n"), fields)
    assert ([*map(list, batch.columns)], [*batch.lines]) == ([[4.5], [b"good"]], [2])
    with pytest.raises(EverlearnError, match="line 2: the field 'stars' is 'nan'"):
        list(open_records(save("a.csv", "text,stars\ngood,nan\n"), fields))


def test_a_name_that_fits_two_columns_is_refused(save):
    with pytest.raises(EverlearnError, match="2 fields are called 'text'"):
        texts_of(save("a.csv", "text,text\na,b\n"))


def test_json_is_written_back_as_it_was_spelled(save):
    record = '{"text":"\\u00e9", "n":1.10,"big":1e999, "in": {"score": 1}'
    assert rewritten(save("a.jsonl", record + "}"), [2.5]).endswith(
        b'{"score": 1}, "score": 2.5}\n'
    )
    again = rewritten(save("a.jsonl", record + ', "score" : [7] }'), [math.nan]).decode()
    assert again == record.replace(",", ", ").replace(",  ", ", ") + ', "score": null}\n'


def test_csv_is_written_back_with_one_more_column(save):
    once = rewritten(save("a.csv", CSV), [1.0, 2.0, 3.0, math.nan])
    assert once.decode().startswith('id,text,score\n1,plain,1.0\n2,"with, ""quotes""",2.0\n')
    assert rewritten(save("b.csv", once), [1.0, 2.0, 3.0, math.nan]) == once


def test_parquet_keeps_its_types_and_nested_fields(tmp_path):
    rows = [{"text": text.decode(), "meta": {"title": "t", "ids": [1]}} for text in TEXTS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    source = Input(str(path))
    assert texts_of(source) == TEXTS
    assert texts_of(source, "meta.title") == [b"t"] * 4
    written = pyarrow.parquet.read_table(io.BytesIO(rewritten(source, [0.5] * 4)))
    assert written.to_pylist() == [row | {"score": 0.5} for row in rows]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(EverlearnError, match=r"cannot read .*a\.parquet"):
        texts_of(source)


def test_a_folder_gives_only_the_files_that_can_have_the_field(save, tmp_path, caplog):
    for name, content in {"README.md": "Hi", "a.jsonl": JSONL, "b.csv": "x,y\n1,2\n"}.items():
        save(name, content)

    def formats(paths, **choice):
        return [documents.format for documents in find_documents(paths, **choice)]

    assert formats(tmp_path) == ["text", "jsonl"]
    assert "Skipped 1 files that have no field 'text'" in caplog.text
    assert formats(tmp_path, field="text") == ["jsonl", "csv"]
    assert formats(tmp_path, format="text") == ["text"] * 3
    with pytest.raises(EverlearnError, match=r"it has x, y.*--field"):
        formats(tmp_path / "b.csv")


def test_lines_are_counted_alike_in_regular_and_irregular_blocks(save, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK", 20)
    rows = "1,one\n" * 60 + '2,"' + "long\n" * 9 + '"\n , \n' + "3,three\n" * 20 + "4\n"
    records = open_records(save("rows.csv", f"id,text\n{rows}".encode()), {"text": as_text})
    lines = []
    with pytest.raises(EverlearnError, match="line 93: the header has 2 cells"):
        lines += (line for batch in records for line in batch.lines)
    assert lines[:75] == [*range(2, 63), *range(73, 87)]
