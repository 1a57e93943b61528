import json

import pytest
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.writers import JsonlWriter

from everlearn import EverlearnError, StreamModel, WordModel
from everlearn.integrations.datatrove import EverlearnFilter


@pytest.mark.parametrize("kind", [StreamModel, WordModel])
def test_a_pipeline_keeps_scores_and_gives_reasons(tmp_path, texts, kind):
    model, prose = kind(), texts["prose"].decode()
    boilerplate = " ".join(f"Clause {number} applies." for number in range(30)) + "\n"
    model.learn(prose[:-1000] + boilerplate * 500)
    model.save(tmp_path / "model.gz")
    samples = [prose[-300:], "ЖЩ#@!", boilerplate, prose[-300:] * 50, ""]
    familiar, _, stale, _, _ = model.score_many(samples)

    def writer(name):
        return JsonlWriter(str(tmp_path / name), "out.jsonl", compression=None)

    def written(name):
        lines = (tmp_path / name / "out.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line)["metadata"] for line in lines]

    bounds = {"min": (familiar + stale) / 2, "max": 4, "max_repetition": 0.5}
    step = EverlearnFilter(tmp_path / "model.gz", **bounds, exclusion_writer=writer("rest"))
    documents = [Document(text, str(number)) for number, text in enumerate(samples)]
    pipeline = [documents, step, writer("kept")]
    LocalPipelineExecutor(pipeline, logging_dir=str(tmp_path / "logs")).run()
    assert written("kept") == [{"bits_per_byte": familiar, "repetition": 0}]
    reasons = [each["filter_reason"] for each in written("rest")]
    assert reasons == ["above_max", "below_min", "repetitive", "empty"]


def test_only_a_byte_model_adapts(tmp_path, trained):
    trained.save(tmp_path / "bytes")
    document, trained.adapt = Document("buy now " * 50, "1"), True
    EverlearnFilter(tmp_path / "bytes", adapt=True, perplexity=True).filter(document)
    assert document.metadata["bits_per_byte"] == trained.score(document.text)
    assert document.metadata["perplexity"] > 1
    WordModel().save(tmp_path / "words")
    with pytest.raises(EverlearnError, match="cannot adapt"):
        EverlearnFilter(tmp_path / "words", adapt=True)
