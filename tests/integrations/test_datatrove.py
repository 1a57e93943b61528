import json

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.writers import JsonlWriter

from everlearn.integrations.datatrove import EverlearnFilter


def test_a_pipeline_keeps_scores_and_gives_reasons(tmp_path, shared_model, texts):
    shared_model.save(tmp_path / "model", overwrite=True)
    samples = [texts["prose"][-300:].decode(), "ЖЩ#@!", texts["prose"][:60].decode() * 50, ""]
    familiar, _, repetitive, _ = shared_model.score_many(samples)

    def writer(name):
        return JsonlWriter(str(tmp_path / name), "out.jsonl", compression=None)

    def written(name):
        lines = (tmp_path / name / "out.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line)["metadata"] for line in lines]

    low = (familiar + repetitive) / 2
    step = EverlearnFilter(tmp_path / "model", min=low, max=4, exclusion_writer=writer("rest"))
    documents = [Document(text, str(number)) for number, text in enumerate(samples)]
    pipeline = [documents, step, writer("kept")]
    LocalPipelineExecutor(pipeline, logging_dir=str(tmp_path / "logs")).run()
    assert written("kept") == [{"bits_per_byte": familiar}]
    assert [each["filter_reason"] for each in written("rest")] == [
        "above_max",
        "below_min",
        "empty",
    ]
