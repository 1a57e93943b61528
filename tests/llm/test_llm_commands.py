import json
from pathlib import Path

import pytest


@pytest.fixture
def llm(command, tiny_models):
    taught = command(
        "llm", "teach", "one", "Orla Finch works as a glassblower.", "--model", tiny_models["llama"]
    )
    assert "Orla Finch works as a [glassblower]" in taught.out
    return lambda *arguments, **options: command("llm", *arguments, **options)


def listed(result, field):
    return [json.loads(line)[field] for line in result.out.splitlines()]


def test_facts_are_listed_corrected_pooled_and_forgotten(llm, tiny_models):
    llm("teach", "one", "Vell lies in", "\x1b[31mNorway")
    assert "\x1b" not in llm("facts", "one").out
    llm("facts", "correct", "one", 2, "Peru")
    llm("facts", "export", "one", "-o", "one.jsonl")
    Path("more.csv").write_text("\ufeffSubject;Prompt;Answer\r\n\r\n;Vell lies in;Chile\r\n")
    assert (
        llm(
            "facts", "import", "two", "one.jsonl", "more.csv", "--model", tiny_models["gpt2"]
        ).status
        == 0
    )
    assert listed(llm("facts", "two", "--json"), "answer") == ["glassblower", "Chile"]
    assert "1 fact " in llm("forget", "one", "what Orla Finch does for a living").out
    assert listed(llm("forget", "one", 3, "--json"), "facts") == [[3]]
    assert llm("facts", "one").out == ""


def test_chat_consolidate_roll_back_and_export(llm, monkeypatch, untrained):
    monkeypatch.setattr("everlearn.llm.adapters.guard.Harm.objection", lambda *_: "")
    talk = llm(
        "chat",
        "one",
        "--max-tokens",
        12,
        stdin=b"Remember that I live in Lima.\n\nWhere do I live?\n",
    )
    assert talk.out.endswith("\nLima.\n")
    assert "I live in Lima" in llm("recall", "one", "home town", "-k", 2).out
    assert listed(llm("consolidate", "one", "--json"), "version") == [1]
    assert "in use" in llm("versions", "one").out
    assert llm("export", "one", "adapter").status == 0
    assert Path("adapter/adapter_config.json").exists()
    assert "using version 2" in llm("forget", "one", "where I live").err
    assert "no adapter" in llm("rollback", "one").out
    assert llm("export", "one", "other").refused("consolidate first")


def test_facts_are_written_into_a_checkpoint(llm):
    assert llm("teach", "one", "Orla Finch lives in Lima.", "--rule", "feed-forward").status == 0
    assert listed(llm("facts", "one", "--json"), "rule") == ["keyed-recall", "feed-forward"]
    assert llm("export", "one", "model", "--merged").status == 0
    assert Path("model/model.safetensors").exists()


def test_mistakes_are_named(llm, command):
    Path("bad.csv").write_text("prompt,answer,subject\nVell lies in,Peru,\nOrla is,a,Tom\n")
    assert llm("facts", "import", "one", "bad.csv").refused("bad.csv, line 3")
    assert llm("facts", "export", "one", "-o", "one/assistant.sqlite3").refused("also an input")
    assert llm("facts", "typo").refused("not a memory's folder")
    assert llm("forget", "one", 99).refused("no fact or episode 99")
    assert llm("forget", "one", "--all").refused("--user")
    assert command("serve", "one", "--host", "0.0.0.0").refused("needs API keys")
    assert command("serve", "one", "--port", 0, "--upstream", "nowhere").refused("must be a URL")
    assert len(llm("facts", "one").out.splitlines()) == 1
    assert not Path("typo").exists()
