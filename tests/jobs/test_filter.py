import csv
import gzip
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from everlearn import StreamModel
from everlearn.jobs import bounds


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def scores(records):
    return [record["bits_per_byte"] for record in records]


def test_both_bounds_apply_and_each_record_gets_its_score(command, corpus):
    low, high = sorted(scores(corpus))[20], sorted(scores(corpus))[150]
    arguments = "--min", low, "--max", high, "-o", "kept.jsonl.gz", "--rejects", "rest.jsonl"
    result = command("filter", "model", "in.jsonl", *arguments)
    inside = [record for record in corpus if low <= record["bits_per_byte"] <= high]
    assert parsed(gzip.decompress(Path("kept.jsonl.gz").read_bytes())) == inside
    assert parsed(Path("rest.jsonl").read_text()) == [r for r in corpus if r not in inside]
    assert (
        f"Read 200 records: {len(inside)} kept, {200 - len(inside)} rejected, 0 bad" in result.err
    )


def test_a_percentile_is_printed_and_is_the_same_for_a_pipe(command, corpus):
    cut = "--min-percentile", 10, "--max-percentile", 60
    result = command("filter", "model", "in.jsonl", *cut)
    low, high = map(float, re.findall(r"--m.. (\S+)", result.err))
    assert [low, high] == np.percentile(scores(corpus), [10, 60]).tolist()
    assert parsed(result.out) == [r for r in corpus if low <= r["bits_per_byte"] <= high]
    piped = gzip.compress(Path("in.jsonl").read_bytes())
    assert command("filter", "model", "--field", "text", *cut, stdin=piped) == result


def test_the_sample_is_seeded_and_covers_all_of_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "SAMPLE_SIZE", 2000)
    np.arange(200_000.0).tofile(tmp_path / "scores")
    found = [
        bounds.Bounds(max_percentile=75, seed=seed).resolved([tmp_path / "scores"]).max
        for seed in (0, 0, 1)
    ]
    assert found[0] == found[1] != found[2]
    assert found == pytest.approx([150_000] * 3, rel=0.05)


@pytest.mark.parametrize("cut", [("--max", 4), ("--max-percentile", 30)])
def test_scored_records_are_cut_again_without_a_model(command, corpus, cut):
    direct = command("filter", "model", "in.jsonl", *cut)
    command("filter", "model", "in.jsonl", "-o", "scored.jsonl")
    assert command("filter", "model", "scored.jsonl", *cut) == direct
    os.remove("model")
    assert command("filter", "--scored", "scored.jsonl", *cut) == direct
    assert command("filter", "--scored", "in.jsonl").refused("no field is called 'bits_per_byte'")


def test_the_difference_of_two_models_picks_out_a_domain(command, corpus, shared_model):
    shared_model.save("general", overwrite=True)
    kept = parsed(command("filter", "model", "in.jsonl", "--minus", "general", "--max", 0).out)
    assert [record["id"] for record in kept] == list(range(0, 200, 2))
    own, text = StreamModel.load("model"), kept[0]["text"]
    assert [kept[0]["difference"]] == own.difference([text], shared_model)
    # A model with nothing else to answer from ties with itself.
    assert own.difference([text, "x" * 200_000], own).tolist() == [0, 0]


def test_csv_parquet_and_text_come_out_as_they_went_in(command, corpus):
    wanted = [record for record in corpus if record["bits_per_byte"] <= 4]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("Id", "Body"), *((r["id"], r["text"]) for r in corpus)]
        )
    rows = command("filter", "model", "in.csv", "--field", "body", "--max", 4).out.splitlines()
    assert list(csv.reader(rows, delimiter=";")) == [
        ["Id", "Body", "bits_per_byte"],
        *([str(r["id"]), r["text"], str(r["bits_per_byte"])] for r in wanted),
    ]
    table = pyarrow.Table.from_pylist([{"id": r["id"], "text": r["text"]} for r in corpus])
    pyarrow.parquet.write_table(table, "in.parquet")
    command("filter", "model", "in.parquet", "--max", 4, "-o", "out.parquet")
    assert scores(pyarrow.parquet.read_table("out.parquet").to_pylist()) == scores(wanted)
    Path("in.txt").write_text("".join(r["text"] + "\r\n" for r in corpus), encoding="utf-8-sig")
    kept = command("filter", "model", "in.txt", "--max", 4).out
    assert kept.splitlines() == [record["text"] for record in wanted]
    for name in ("in.txt", "in.parquet"):
        assert scores(parsed(command("filter", "model", name, "--json").out)) == scores(corpus)
    assert command("filter", "model", "in.jsonl", "-o", "out.csv").refused("cannot write jsonl")


def test_empty_text_is_not_mistaken_for_familiar_text(command, corpus):
    Path("a.jsonl").write_text('{"text": ""}\n')
    assert command("filter", "model", "a.jsonl", "--max", 9).out == ""
    assert command("filter", "model", "a.jsonl", "--max-percentile", 50).out == ""
    assert parsed(command("filter", "model", "a.jsonl").out) == [
        {"text": "", "bits_per_byte": None}
    ]


@pytest.mark.parametrize("cut", [("--max", 4), ("--max-percentile", 50)])
def test_bad_records_stop_the_job_or_are_counted_once(command, corpus, cut):
    with open("in.jsonl", "a") as file:
        file.write('{"text": 5}\n{broken\n')
    Path("out.jsonl").write_text("before")
    arguments = "filter", "model", "in.jsonl", "-o", "out.jsonl", *cut
    assert command(*arguments).refused("in.jsonl, line 20")
    assert Path("out.jsonl").read_text() == "before"
    result = command(*arguments, "--max-bad", 2, "--bad", "bad.jsonl")
    assert re.search("Read 202 records: .* 2 bad", result.err)
    assert result.err.count("Set aside") == 2
    assert {entry["line"] for entry in parsed(Path("bad.jsonl").read_text())} == {201, 202}


@pytest.mark.parametrize(
    "arguments",
    [
        ("-o", "in.jsonl"),
        ("-o", "link.jsonl"),
        ("-o", "hard.jsonl"),
        ("-o", "./"),
        ("-o", "model"),
        ("--rejects", "in.jsonl"),
        ("--bad", "in.jsonl"),
        ("-o", "new.jsonl", "--rejects", "./new.jsonl"),
    ],
)
def test_no_output_may_replace_an_input(command, corpus, arguments):
    os.symlink("in.jsonl", "link.jsonl")
    os.link("in.jsonl", "hard.jsonl")
    before = Path("in.jsonl").read_bytes()
    assert command("filter", "model", "in.jsonl", *arguments).refused("is also an")
    assert Path("in.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--min", 3, "--max", 2), "above the upper bound"),
        (("--max-percentile", 101), "between 0 and 100"),
        (("--max", "nan"), "not between"),
        (("--field", "body"), "it has id, text, tags"),
        (("--score-field", "text"), "would replace the text"),
        (("--max-repetition", 50), "between 0 and 1"),
        (("--perplexity", "--score-field", "perplexity"), "cannot also hold the score"),
        (("--scored", "--adapt"), "takes no --minus or --adapt"),
        (("--workers", 2), "name a folder"),
    ],
)
def test_mistakes_are_named(command, corpus, arguments, cause):
    assert command("filter", "model", "in.jsonl", *arguments).refused(cause)


def test_a_terminal_is_not_sent_control_characters(command, corpus, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert command("filter", "model", stdin=b"a\x1b[2Jb\n").out == "a\\x1b[2Jb\n"


@pytest.mark.parametrize("cut", [("--max", 4), ("--max-percentile", 60)])
def test_repetition_is_written_and_bounded_with_or_without_a_model(command, corpus, cut):
    with open("in.jsonl", "a") as file:
        best = min(corpus, key=lambda record: record["bits_per_byte"])["text"]
        file.write(json.dumps({"text": f"{best} " * 50}) + '\n{"text": ""}\n')
    arguments = *cut, "--max-repetition", 0.5, "--rejects", "rest.jsonl"
    direct = command("filter", "model", "in.jsonl", *arguments)
    *above, repeated, empty = parsed(Path("rest.jsonl").read_text())
    assert repeated["repetition"] == pytest.approx(0.98)
    assert empty == {"text": "", "bits_per_byte": None, "repetition": 0}
    assert f"Rejected {len(above)} above the upper bound, 1 as repetitive, 1 as empty" in direct.err
    command("filter", "model", "in.jsonl", "-o", "scored.jsonl")
    assert command("filter", "--scored", "scored.jsonl", *arguments) == direct


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_each_format_takes_every_measure_once(command, corpus, suffix):
    Path("0.csv").write_text("text\ntwo words\n")
    Path("0.jsonl").write_text('{"text": "two words"}\n')
    pyarrow.parquet.write_table(pyarrow.table({"text": ["two words"]}), "0.parquet")
    for number in range(2):
        files = f"{number}.{suffix}", "-o", f"{number + 1}.{suffix}"
        command("filter", "model", *files, "--perplexity", "--max-repetition", 1, "--replace")
    assert Path(f"1.{suffix}").read_bytes() == Path(f"2.{suffix}").read_bytes()
    [record] = parsed(command("filter", "--scored", f"2.{suffix}", "--json").out)
    assert sorted(record) == ["bits_per_byte", "perplexity", "repetition", "text"]
    assert float(record["perplexity"]) == pytest.approx(2 ** (record["bits_per_byte"] * 9 / 3))


def test_perplexity_is_the_first_models_even_in_a_difference(command, corpus, shared_model):
    shared_model.save("general", overwrite=True)
    alone, compared = (
        parsed(command("filter", "model", "in.jsonl", "--perplexity", *more).out)
        for more in ((), ("--minus", "general"))
    )
    assert [each["perplexity"] for each in alone] == [each["perplexity"] for each in compared]


def test_adapting_is_asked_for_and_keys_a_shard(command, corpus):
    model, text = StreamModel.load("model"), "buy now " * 50
    Path("spam.jsonl").write_text(json.dumps({"text": text}))
    for model.adapt in (False, True, False):
        flag = ["--adapt"] if model.adapt else []
        command("filter", "model", "spam.jsonl", "-o", "out/", "--max-percentile", 50, *flag)
        assert scores(parsed(Path("out/spam.jsonl").read_text())) == [model.score(text)]
        by_line = command("score", "model", "spam.jsonl", "--by", "line", "--json", *flag)
        assert scores(parsed(by_line.out)) == [model.score(text)]


def test_a_byte_model_mentions_words_once_for_a_large_input(command, corpus, monkeypatch):
    assert "--preset words" not in command("filter", "model", "in.jsonl").err
    monkeypatch.setattr("everlearn.cli.filter._LARGE_INPUT_BYTES", 1000)
    assert command("filter", "model", "in.jsonl", "in.jsonl").err.count("--preset words") == 1
    assert command("filter", "model", stdin=b"line\n" * 10_000).err.count("--preset words") == 1
    command("learn", "words", "in.jsonl", "--preset", "words")
    assert "--preset words" not in command("filter", "words", "in.jsonl").err
