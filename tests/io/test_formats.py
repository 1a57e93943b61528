import csv
import gzip
import io
import json
import tarfile
import unicodedata
import zipfile
import zlib

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from everlearn import EverlearnError, WordModel
from everlearn.core import reading, storage
from everlearn.core.reading import Dialect
from everlearn.io.documents import find_documents
from everlearn.io.plain import NO_BREAK_SPACES, plain_blocks, plain_texts
from everlearn.io.plain_scan import _INERT, character_kinds
from everlearn.io.records import BadRecords, column_names

TEXTS = ["plain", 'with, "quotes"', "two\nlines", "é"]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return written(write)


def tarred(files):
    def write(file):
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, content in files.items():
                (entry := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(entry, io.BytesIO(content))

    return written(write)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def crawl(pages):
    """Each page is a text, or the status, type and body of a response."""
    writer = WARCWriter(file := io.BytesIO(), gzip=True)
    writer.write_record(writer.create_warcinfo_record("crawl", {"software": "a test"}))
    for number, page in enumerate(pages):
        address = f"http://example.org/{number}"
        if isinstance(page, str):
            kind, body, more = "conversion", page.encode(), {"warc_content_type": "text/plain"}
        else:
            headers = StatusAndHeaders(page[0], [("Content-Type", page[1])], "HTTP/1.1")
            kind, body, more = "response", page[2], {"http_headers": headers}
        record = writer.create_warc_record(address, kind, io.BytesIO(body), len(body), **more)
        writer.write_record(record)
    return file.getvalue()


def texts_of(source, field=None, format=None, bad=None):
    found = find_documents(source.location, field, format, source.dialect)
    return [t.decode() for each in found for batch in each.records(bad) for t in batch.columns[0]]


PARQUET = written(lambda to: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), to))
SAVED = {
    "lines.json": JSONL,
    "lines.json.gz": gzip.compress(JSONL),
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json": json.dumps(RECORDS, indent=2).encode(),
    "indented.jsonl": "\n".join(json.dumps(each, indent=2) for each in RECORDS).encode(),
    "no-extension": JSONL,
    "book.xlsx": workbook(
        Notes=[["About"]], Data=[["Title"], [], ["id", "text"], *enumerate(TEXTS)]
    ),
    "pages.warc.wet.gz": crawl(TEXTS),
    "lines.zip": zipped({"in/a.jsonl": JSONL, "__MACOSX/in/._a.jsonl": b"\0"}),
    "table.zip": zipped({"a.parquet": PARQUET}),
    "lines.tar.gz": tarred({"./a.json.gz": gzip.compress(JSONL)}),
}


@pytest.mark.parametrize("block", [3, 1 << 20])
@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_texts(save, monkeypatch, name, block):
    monkeypatch.setattr(reading, "_BLOCK", block)
    assert texts_of(save(name, SAVED[name])) == TEXTS


@pytest.mark.parametrize(
    "content", [JSONL, SAVED["indented.json"], PARQUET, crawl(TEXTS)], ids=range(4)
)
def test_a_pipe_shows_its_format(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert texts_of(reading.Input("-")) == TEXTS


def test_piped_json_with_no_text_is_read_as_lines_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"level": 1}\n{"level": 2}\n')))
    assert texts_of(reading.Input("-")) == ['{"level": 1}', '{"level": 2}']
    assert "(it has level); whole lines are read as text, unless --field" in caplog.text


@pytest.mark.parametrize("name", SAVED)
def test_a_word_model_unlearns_every_format_exactly(save, name):
    path, model = save(name, SAVED[name]).location, WordModel(threads=1)
    model.learn("plain lines with quotes\n")
    before = model.score_many(TEXTS).tolist()
    model.learn_files(path)
    assert model.score_many(TEXTS).tolist() != before
    model.unlearn_files(path)
    assert (model.score_many(TEXTS).tolist(), len(model.sources)) == (before, 1)


@pytest.mark.parametrize("field", [None, "messages", "messages.content"])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_chat_is_one_text(save, field, format):
    messages = [{"role": "user", "content": "Hi"}, {"role": "tool"}, {"content": "Hello"}]
    table = pyarrow.Table.from_pylist([record := {"messages": messages}])
    parquet = written(lambda file: pyarrow.parquet.write_table(table, file))
    source = save(f"a.{format}", parquet if format == "parquet" else json.dumps(record))
    assert texts_of(source, field) == ["Hi\nHello"]
    assert texts_of(source, "messages.2.content") == ["Hello"]
    with pytest.raises(EverlearnError, match="no field is called 'body'"):
        texts_of(source, "messages.body")


def test_a_crawl_gives_the_text_and_address_of_its_pages(save, caplog):
    html = "<title>T</title><script>a < b</script><p>Caf\xe9 <b>cr</b>&egrave;me\n<p>Next"
    pages = [
        ("200 OK", "text/html; charset=iso-8859-1", html.encode("latin-1")),
        ("404 Not Found", "text/html", b"<p>Gone"),
        ("200 OK", "image/png", b"\x89PNG"),
    ]
    source = save("a.warc.gz", crawl(pages))
    assert texts_of(source) == ["T\nCafé crème\nNext"]
    assert texts_of(source, "url") == ["http://example.org/0"]
    assert "2 responses that are not pages" in caplog.text


@pytest.mark.parametrize(
    "name", [name for name in SAVED if name.endswith(("gz", "zip", "xlsx", "ted.json"))]
)
def test_a_cut_off_file_is_an_error_or_is_set_aside(save, name):
    source, bad = save(name, SAVED[name][:-30]), BadRecords(1, io.BytesIO())
    with pytest.raises(EverlearnError, match=f"cannot read .*{name}"):
        texts_of(source)
    assert (kept := texts_of(source, bad=bad)) == TEXTS[: len(kept)]
    assert json.loads(bad.file.getvalue())["source"].endswith(name)


@pytest.mark.parametrize("count", [20, 9000])
@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz", "a.json.gz"])
def test_a_cut_off_file_keeps_every_record_before_the_cut(save, name, count):
    texts = [f"{number} {'word ' * 30}end" for number in range(count)]
    records = [json.dumps({"text": text}) for text in texts]
    lines = {"jsonl": records, "csv": ["text", *texts], "json": ["[", ",\n".join(records)]}
    packer = zlib.compressobj(wbits=31)
    content = packer.compress("\n".join(lines[name.split(".")[1]]).encode()[:-9])
    source = save(name, content + packer.flush(zlib.Z_SYNC_FLUSH))
    assert texts_of(source, bad=(bad := BadRecords(1))) == texts[:-1]
    assert bad.count == 1


def test_a_plain_crawl_that_is_cut_off_is_noticed(save):
    cut = save("b.wet", gzip.decompress(crawl(["whole", "a long page"]))[:-9])
    assert texts_of(cut, bad=BadRecords(1)) == ["whole"]
    with pytest.raises(EverlearnError, match="record 2 is cut off"):
        texts_of(save("a.wet", gzip.decompress(crawl(["a long page"]))[:-9]))


LONG = "x" * (3 << 20)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", lambda: json.dumps([{"text": LONG}], indent=1)),
        ("a.wet.gz", lambda: crawl([LONG])),
        ("a.wet", lambda: f"WARC/1.0\r\nWARC-Type: {LONG * 2}"),
        ("a.warc.gz", lambda: crawl([("200 OK", "text/plain", LONG.encode())])),
        ("a.zip", lambda: zipped({"a.txt": LONG})),
        ("a.xlsx", lambda: workbook(A=[["text"], ["x" * 30_000] * 40])),
    ],
)
def test_the_limit_on_a_record_holds_in_every_format(save, monkeypatch, name, content):
    monkeypatch.setattr(reading, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(EverlearnError, match="longer than the limit of 1 MiB"):
        texts_of(save(name, content()))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", lambda: zipped({"a.txt": LONG})),
        ("a.tar.gz", lambda: tarred({"a.txt": LONG.encode()})),
        ("b.zip", lambda: zipped({"a.txt.gz": gzip.compress(LONG.encode())})),
        ("a.xlsx", lambda: zipped({"xl/sharedStrings.xml": LONG})),
    ],
)
def test_what_an_archive_unpacks_to_is_limited(save, monkeypatch, name, content):
    monkeypatch.setattr(storage, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(EverlearnError, match="unpacks to more than the limit"):
        texts_of(save(name, content()))


def test_deep_nesting_in_an_array_is_refused(save):
    with pytest.raises(EverlearnError, match="recursion"):
        texts_of(save("a.json", '[{"text": ' + "[" * 100_000))


def test_an_archive_is_a_folder_whose_names_stay_within_it(save, caplog):
    files = {"b/c.txt": "3", "../../z.txt": "2", "/a.txt": "1", "in.zip": "", "image": "\0"}
    source = save("a.zip", zipped(files))
    names = [each.source.name for each in find_documents(source.location)]
    assert names == [f"{source.name}/{name}" for name in ("a.txt", "z.txt", "b/c.txt")]
    assert "2 binary" in caplog.text


def test_a_workbook_names_its_doubts(save):
    content = workbook(May=[["text"], ["may"]], June=[["text"], ["june"], ["=A2"]])
    with pytest.raises(EverlearnError, match="sheets May, June; name one with --sheet"):
        texts_of(save("a.xlsx", content))
    assert texts_of(save("a.xlsx", content, sheet="may")) == ["may"]
    with pytest.raises(EverlearnError, match="line 3: a formula has no saved value"):
        texts_of(save("a.xlsx", content, sheet="June"))


def test_a_binary_file_or_another_encoding_is_refused_unless_asked_for(save):
    for content, cause in (b"\x89PNG\0\0", "is a binary file"), (b"caf\xe9", "--encoding"):
        source = save("a.dat", content)
        with pytest.raises(EverlearnError, match=f"a.dat.*{cause}.*--format text"):
            texts_of(source)
        assert b"".join(find_documents(source.location, format="text")[0].blocks()) == content
    assert texts_of(save("a.dat", content, encoding="cp1252")) == ["café"]
    with pytest.raises(EverlearnError, match="unknown encoding"):
        Dialect("zlib")


def test_stray_bytes_among_good_text_are_mentioned(save, caplog):
    (documents,) = find_documents(save("a.log", content := "é\n".encode() + b"\xff\n").location)
    assert b"".join(documents.blocks()) == content
    assert "--encoding" in caplog.text


CELLS = st.text('ab ,"', min_size=1).filter(str.strip)


@given(st.lists(CELLS, min_size=1))
def test_plain_tsv_keeps_each_row(tmp_path_factory, texts):
    texts = ['a 5" disk', '"I came', 'left"', *(f"{text}." for text in texts)]
    path = tmp_path_factory.mktemp("tsv") / "a.tsv"
    path.write_text("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert texts_of(reading.Input(str(path))) == texts


@given(st.lists(st.text('ab ,"\n', min_size=1), min_size=1), st.sampled_from([0, csv.QUOTE_ALL]))
def test_tsv_from_pandas_is_quoted(tmp_path_factory, texts, quoting):
    path = tmp_path_factory.mktemp("tsv") / "a.tsv"
    pandas.DataFrame({"text": texts}).to_csv(path, sep="\t", quoting=quoting)
    assert texts_of(reading.Input(str(path))) == texts


def test_quoting_settles_doubt(save):
    content = 'id\ttext\n1\t"say ""hi"""\n2\ta 5" disk\n'
    with pytest.raises(EverlearnError, match="--quoting"):
        texts_of(save("a.tsv", content))
    assert texts_of(save("a.tsv", content, quoting="csv"))[0] == 'say "hi"'
    assert texts_of(save("a.tsv", content, quoting="none"))[0] == '"say ""hi"""'


@pytest.mark.parametrize(
    "rows",
    [
        "1,note,first\n2,text,second\n3,note,third\n",
        "a,text,first\nb,note,second\n",
        "1,note,first\n\n2,text,second\n3,note,third\n",
        "1,note,first\n2,note,a;text;b;c\n",
        '1,note,"first\ntext\nlast"\n',
    ],
)
def test_a_cell_that_says_text_is_no_header(save, rows):
    with pytest.raises(EverlearnError, match=r"line 1: .*it has id, kind, body"):
        texts_of(save("a.csv", "id,kind,body\n" + rows))


@pytest.mark.parametrize("title", ["Made by,Ann\n\n", "Sales, by month\n", "# one, two\n"])
def test_a_title_as_wide_as_the_table_is_no_header(save, title):
    assert texts_of(save("a.csv", title + "id,text\n1,a\n2,b\n")) == ["a", "b"]


def test_columns_by_number(save):
    assert texts_of(save("a.tsv", "2\tone\n3\ttwo\n"), "2") == ["one", "two"]
    assert texts_of(save("a.xlsx", workbook(A=[[1, "one"], [2, "two"]])), "2") == ["one", "two"]
    assert texts_of(save("a.csv", "id,body\n1,one\n", header=1), "2") == ["one"]
    assert texts_of(save("a.csv", "0,1\nx,one\n"), "1") == ["one"]
    assert column_names(save("a.csv", "x,one\n", header=0)) == ["1", "2"]


def plain(text):
    return unicodedata.normalize(
        "NFC", text.translate(dict.fromkeys(map(ord, NO_BREAK_SPACES), 32))
    )


MIXED = st.text(f"e \né\u0301\u0323{NO_BREAK_SPACES}か\u3099\u1100\u1161Ωи\u0306字😀\U0001d15e")


@given(st.lists(st.lists(MIXED | st.just("x" * 70)).map("".join)), st.integers(1, 9))
def test_the_plain_form_is_nfc_with_spaces_wherever_blocks_end(texts, size):
    encoded, expected = [text.encode() for text in texts], [plain(text).encode() for text in texts]
    assert list(plain_texts(encoded)) == expected
    whole = b"\n".join(encoded)
    blocks = (whole[at : at + size] for at in range(0, len(whole), size))
    assert b"".join(plain_blocks(blocks)) == b"\n".join(expected)


def test_no_character_that_can_change_is_overlooked():
    kinds = character_kinds() & ~np.uint16(_INERT)
    for code in range(0x30000):
        parts = unicodedata.normalize("NFD", character := chr(code))
        is_replaced = not unicodedata.is_normalized("NFC", character)
        changes = unicodedata.combining(character) or is_replaced
        joiners = parts[1:] if not changes else character
        for each in joiners if len(parts) > 1 or changes else "":
            lead = each.encode()[0]
            assert lead not in (*range(0xC3, 0xCC), 0xD0, 0xD1, *range(0xE4, 0xEA))
            assert kinds[ord(each)] if ord(each) < 1 << 16 else ord(each) >> 12 != 0x1F


def test_watch_does_not_take_an_archive_for_a_log(save, command):
    source = save("logs.zip", zipped({"a.log": "a line\n"}))
    assert command("watch", "model", source.location).refused("is an archive")
