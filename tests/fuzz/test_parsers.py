"""A damaged input is read, or refused with an `EverlearnError`, by each reader."""

import gzip
import io
import json
import lzma
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from fuzzing import ROUNDS, chance_for, damaged_bytes, damaged_value

from benchmarks.samples import service_log
from everlearn import EverlearnError, LogModel
from everlearn.bench import labelled as bench_data
from everlearn.classify.examples import Layout, read_examples
from everlearn.core.reading import Input
from everlearn.graph import Graph, data
from everlearn.graph.loading import load_spec, parse_setting, shipped, shipped_names, shipped_text
from everlearn.graph.tables import read_table
from everlearn.io.documents import find_documents
from everlearn.io.records import BadRecords
from everlearn.io.records.lines import JsonWriter
from everlearn.llm.exchange import read_facts
from everlearn.logs.monitor import Monitor
from everlearn.logs.watching import Watch

CSV = b'text,label,weight\n"Where, oh ""where""\nis it?",track,1\nrefund me,refund,2.5\n'
JSONL = b'{"text": "caf\\u00e9", "label": ["a", 2], "weight": 1, "score": {"x": [1]}}\n' * 2
FACTS = b'{"prompt": "Orla Finch works as a", "answer": "glassblower", "subject": "Orla Finch"}\n'
STEPS = b"sequence,a,b,label\n1,0.5,1,up\n1,0,-2e3,\n2,1,1,down\n2,3,4,down\n"
SPEC = load_spec("reservoir")


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


ARRAYS = {
    "x_train": np.eye(6, 2),
    "y_train": np.arange(6) % 2,
    "x_test": np.eye(2),
    "y_test": [0, 1],
}
NPZ = saved(lambda file: np.savez_compressed(file, **ARRAYS))
TABLE = pyarrow.table({"text": ["one", "two"], "label": [1, 2]})
PARQUET = saved(lambda file: pyarrow.parquet.write_table(TABLE, file))


WET = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 4\r\n\r\ntext\r\n\r\n" * 2
PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n<!doctype html><p>a&amp;b"
WARC = (
    b"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: http://example.org/\r\n"
    b"Content-Length: %d\r\n\r\n%b\r\n\r\n" % (len(PAGE), PAGE)
)


def zipped(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("in.csv"), CSV)


def tarred(file):
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as archive:
        (entry := tarfile.TarInfo("in.csv")).size = len(CSV)
        archive.addfile(entry, io.BytesIO(CSV))
    file.write(gzip.compress(plain.getvalue(), mtime=0))


def rewrite(path):
    """What `filter` does: read, set aside, and write back with one more field."""
    for documents in find_documents(path, "text"):
        records = documents.records(BadRecords(100, io.BytesIO(), quiet=True))
        own, as_json = (
            make(io.BytesIO(), "score", replaces=["score"]) for make in (records.writer, JsonWriter)
        )
        try:
            for batch in records:
                for writer in (own, as_json):
                    writer.write(records, batch, np.full(len(batch), 1.5))
        finally:
            own.close()
        for line in as_json.file.getvalue().split(b"\n")[:-1]:
            assert json.loads(line.decode(errors="replace"), strict=False)["score"] == 1.5


def examples(path):
    list(read_examples(Input(str(path)), Layout(weight="weight" if path.suffix else None)))


def watch(path):
    model = LogModel(warm_up=3)
    field = "text" if path.suffix == ".jsonl" else None
    model.read_by(field)
    Watch(Monitor(model), path.with_name("model"), repr, False).run([str(path)])


READERS = {
    "csv": ("in.csv", CSV, rewrite),
    "tsv": ("in.tsv", CSV.replace(b",", b"\t"), rewrite),
    "utf-16": ("in.csv", CSV.decode().encode("utf-16"), rewrite),
    "jsonl": ("in.jsonl", JSONL, rewrite),
    "gzip": ("in.jsonl.gz", gzip.compress(JSONL, mtime=0), rewrite),
    "xz": ("in.csv.xz", lzma.compress(CSV), rewrite),
    "parquet": ("in.parquet", PARQUET, rewrite),
    "json array": ("in.json", b"[\n" + JSONL.replace(b"}\n{", b"},\n{") + b"]", rewrite),
    "wet": ("in.wet", WET, rewrite),
    "warc": ("in.warc", WARC, rewrite),
    "zip": ("in.zip", saved(zipped), rewrite),
    "tar": ("in.tgz", saved(tarred), rewrite),
    "labelled csv": ("in.csv", CSV, examples),
    "labelled jsonl": ("in.jsonl", JSONL, examples),
    "fasttext": ("in", b"__label__a __label__b some text\nmore __label__c\n", examples),
    "facts": ("in.jsonl", FACTS, lambda path: list(read_facts(path))),
    "truth table": ("in.csv", b"a,b,answer\n0,0,0\n0,1,1\n1,0,true\n1,1,0\n", read_table),
    "steps": ("in.csv", STEPS, lambda path: data.read(SPEC, path)),
    "graph npz": ("in.npz", NPZ, lambda path: data.read(SPEC, path)),
    "bench npz": ("in.npz", NPZ, bench_data.load),
    "graph toml": ("in.toml", shipped_text("cng").encode(), load_spec),
    "setting": (
        "in",
        b"pool.size=[1, 2]",
        lambda at: parse_setting(at.read_text(errors="replace")),
    ),
    "log": ("in.log", service_log(0, 8), watch),
    "gzipped log": ("in.log.gz", gzip.compress(service_log(0, 8), mtime=0), watch),
    "json log": ("in.jsonl", JSONL * 3, watch),
}


@pytest.mark.parametrize("reader", READERS)
def test_damaged_input(reader, tmp_path):
    (name, sample, read), chance = READERS[reader], chance_for(reader)
    (path := Path(tmp_path, name)).write_bytes(sample)
    read(path)
    for _ in range(ROUNDS * (15 if read is watch else 100)):
        path.write_bytes(damaged_bytes(sample, chance))
        with suppress(EverlearnError):
            read(path)


@pytest.mark.parametrize("name", shipped_names())
def test_a_graph_with_an_odd_setting_is_refused_or_runs(name):
    chance = chance_for(name)
    for _ in range(ROUNDS * 10):
        table = damaged_value(dict(shipped(name)), chance)
        with suppress(EverlearnError):
            graph = Graph(table if isinstance(table, dict) else {})
            graph.feed(np.ones((3, graph.spec.size_of("input"))), 2)
            graph.reward(-1)
