"""Whatever goes in comes out, in every format, with only the score added."""

import base64
import csv
import datetime
import io
import json
import math

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from warcio.archiveiterator import ArchiveIterator
from warcio.warcwriter import WARCWriter

from everlearn import EverlearnError
from everlearn.io.documents import find_documents
from everlearn.io.records.lines import JsonWriter

TEXT = st.text("ab é\u0301\xa0,;\"'=\r\n\t")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def filtered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fidelity")

    def filtered(name, content, make=None, skip=0):
        """The file with a score of 0.5 in each record after the first `skip`."""
        (folder / name).write_bytes(content)
        records = find_documents(folder / name, "text")[0].records()
        writer = (make or records.writer)(file := io.BytesIO(), "score", name=name)
        try:
            for batch in records:
                batch = batch.where(np.array(batch.lines) > skip)
                writer.write(records, batch, np.full(len(batch), 0.5))
        finally:
            writer.close()
        return file.getvalue()

    return filtered


def as_parquet(table, **options):
    pyarrow.parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def strictly(lines):
    return [json.loads(line, parse_constant=pytest.fail) for line in lines.splitlines()]


@given(st.lists(st.fixed_dictionaries({"text": TEXT, "other": VALUES})), st.sampled_from([None, 2]))
def test_json(filtered, records, indent):
    lines = [json.dumps(record).encode() for record in records]
    expected = b"".join(line[:-1] + b', "score": 0.5}\n' for line in lines)
    assert filtered("a.jsonl", b"\n".join(lines)) == expected
    array = filtered("a.json", json.dumps(records, indent=indent, ensure_ascii=False).encode())
    assert json.loads(array) == [record | {"score": 0.5} for record in records]


@given(
    st.lists(st.tuples(TEXT, TEXT)),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff"]),
)
def test_csv_and_quoted_tsv(filtered, cells, separator, end, quoting, mark):
    def spelled(row):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        return text.getvalue().removesuffix("\r\n")

    rows = [(f"00{n}", text, other, "z") for n, (text, other) in enumerate(cells)]
    header, *lines = map(spelled, [("id", "text", "note", "note"), *rows])
    content = (mark + "".join(line + end for line in (header, *lines))).encode()
    score = "0,5" if mark and separator == ";" else "0.5"
    body = "".join(f"{line}{separator}{score}{end}" for line in lines)
    assert filtered("a.csv", content).decode() == f"{mark}{header}{separator}score{end}{body}"
    keys = "id", "text", "note", "note.1", "score"
    expected = [dict(zip(keys, (*row, 0.5), strict=True)) for row in rows]
    assert strictly(filtered("a.csv", content, JsonWriter)) == expected


@given(st.lists(st.text('ab ,"')))
def test_plain_tsv(filtered, texts):
    rows = [f"{n}\t{text}." for n, text in enumerate(['5" disk', '"open', 'shut"', *texts])]
    result = filtered("a.tsv", "\n".join(["id\ttext", *rows]).encode()).decode()
    assert result.splitlines()[1:] == [f"{row}\t0.5" for row in rows]


@given(
    st.lists(st.tuples(TEXT, st.binary(), st.floats(), st.integers(-(2**62), 2**62)), min_size=1),
    st.sampled_from(["zstd", "gzip", "none", "lz4"]),
)
def test_parquet(filtered, rows, codec):
    texts, blobs, numbers, moments = map(list, zip(*rows, strict=True))
    times = pyarrow.array(moments, pyarrow.timestamp("ns"))
    columns = [texts, blobs, numbers, times, pyarrow.StructArray.from_arrays([times], ["at"])]
    table = pyarrow.table(columns, ["text", "blob", "x", "x", "meta"], metadata={"k": "v"})
    content = as_parquet(table, compression=codec)
    before, after = (
        pyarrow.parquet.ParquetFile(io.BytesIO(each))
        for each in (content, filtered("a.parquet", content))
    )
    assert as_parquet(after.read().drop_columns("score")) == as_parquet(before.read())
    assert len({each.metadata.row_group(0).column(0).compression for each in (before, after)}) == 1
    for record, row in zip(strictly(filtered("a.parquet", content, JsonWriter)), rows, strict=True):
        assert (record["text"], base64.b64decode(record["blob"])) == row[:2]
        assert record["x"] is None if math.isnan(row[2]) else float(record["x"]) == row[2]
        assert np.datetime64(record["x.1"], "ns").astype(np.int64) == row[3]
        assert record["meta"] == {"at": record["x.1"]}


@pytest.mark.parametrize(
    ("unit", "moments"),
    [
        ("us", ["9999-12-31", "0001-01-01", "1969-12-31T23:59:59.5"]),
        ("ns", ["2020-01-01T00:00:00.000000001"]),
    ],
)
def test_spark_times(filtered, unit, moments):
    times = pyarrow.array(np.array(moments, f"datetime64[{unit}]"))
    nested = pyarrow.array([[each] for each in times], pyarrow.list_(times.type))
    table = pyarrow.table({"text": moments, "at": times, "all": nested})
    content = as_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    result = io.BytesIO(filtered("a.parquet", content))
    file = pyarrow.parquet.ParquetFile(result, coerce_int96_timestamp_unit=unit)
    assert file.schema.column(1).physical_type == "INT96"
    assert file.read().drop_columns("score").equals(table)


@pytest.mark.parametrize(
    "index",
    [pandas.RangeIndex(100, 106, 2), pandas.RangeIndex(3, name="id"), pandas.Index(list("xyz"))],
)
def test_a_pandas_index(filtered, index):
    frame = pandas.DataFrame({"text": list("abc")}, index)
    result = pandas.read_parquet(io.BytesIO(filtered("a.parquet", frame.to_parquet(), skip=1)))
    pandas.testing.assert_frame_equal(result, frame[1:].assign(score=0.5), check_index_type=False)


@given(
    st.lists(
        st.tuples(
            st.text("ab =é\n", min_size=1).map("={}".format),
            st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e99, 1e99),
            st.dates(datetime.date(1901, 1, 1)),
        ),
        max_size=3,
    )
)
@settings(max_examples=10)
def test_workbook(filtered, rows):
    book = openpyxl.Workbook()
    for row in ("text", "value", "day"), *rows:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).data_type = "s"
    book.active["B1"].number_format = "0.0%"
    book.save(file := io.BytesIO())
    before, after = (
        [[(c.value, c.data_type, c.number_format) for c in row] for row in loaded.active]
        for loaded in map(
            openpyxl.load_workbook, (file, io.BytesIO(filtered("a.xlsx", file.getvalue())))
        )
    )
    assert [row[:3] for row in after] == before
    assert [row[3][0] for row in after] == ["score", *[0.5] * len(rows)]


@given(st.lists(st.binary()))
def test_warc(filtered, bodies):
    def parsed(content):
        found = ArchiveIterator(io.BytesIO(content), check_digests="raise")
        return [(each.rec_headers.headers, each.content_stream().read()) for each in found]

    writer = WARCWriter(file := io.BytesIO(), gzip=True)
    for body in bodies:
        payload, more = io.BytesIO(body), {"warc_content_type": "text/plain"}
        writer.write_record(
            writer.create_warc_record("a:b", "conversion", payload, len(body), **more)
        )
    expected = [([*headers, ("score", "0.5")], body) for headers, body in parsed(file.getvalue())]
    assert parsed(filtered("a.wet.gz", file.getvalue())) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"text": "a", "score": 12}'),
        ("a.csv", b"score,text\n12,a\n"),
        ("a.parquet", as_parquet(pyarrow.table({"text": ["a"], "score": [12]}))),
    ],
    ids=range(3),
)
def test_a_records_own_field_is_not_written_over(filtered, name, content):
    with pytest.raises(EverlearnError, match=r"field 'score' of its own.*--replace"):
        filtered(name, content)
