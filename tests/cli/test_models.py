import json
import os
from pathlib import Path
from pkgutil import resolve_name

import pytest
from test_contract import CASES

from everlearn import SDM, Classifier
from everlearn.core import model_file
from everlearn.jobs.models import CLASSES

ONE_OF_EACH = {
    "stream": ("stream-fast", {"preset": "fast"}),
    "words": ("words", {"preset": "words", "order": 3}),
    "logs": ("logs", {"lines_learned": 500}),
    "cmp": ("cmp", {"domains": [200_000]}),
    "classifier": ("classifier-vectors", {"examples": 3, "dimensions": 4}),
    "graph": ("graph", {"ticks": 2000}),
    "sdm": ("sdm", {"bits": 100, "locations": 500, "written": 20}),
    "sdm-committee": ("sdm-committee", {}),
    "sdm-hierarchy": ("sdm-hierarchy", {}),
    "sdm-sequences": ("sdm-sequences", {"bits": 100, "order": 3}),
    "hamming-index": ("hamming-index", {"codes": 20}),
    "encoder": ("encoder", {"method": "semantic", "dimensions": 8, "bits": 32}),
}


def test_every_learner_can_be_opened_by_its_kind():
    classes = {kind: resolve_name(name) for kind, name in CLASSES.items()}
    models = [case.make() for case in CASES.values()]
    assert classes.keys() == {model.kind for model in models}
    assert all(isinstance(model, classes[model.kind]) for model in models)


@pytest.mark.parametrize("kind", CLASSES)
def test_info_describes_every_kind(command, kind):
    name, facts = ONE_OF_EACH[kind]
    CASES[name].taught(CASES[name].lessons[:1]).save("model")
    wanted = facts | {"kind": kind, "size": os.path.getsize("model")}
    assert wanted.items() <= json.loads(command("info", "model", "--json").out).items()
    assert command("info", "model").out.split()[:2] == ["Kind:", kind]


def test_a_model_of_another_kind_is_named_for_what_it_is(command):
    Classifier().save("labels")
    SDM(64, 100).save("memory")
    model_file.write(Path("future"), "hologram", model_file.Snapshot({}, {}))
    assert command("score", "labels", stdin=b"text").refused("`everlearn classify`")
    assert command("learn", "memory", stdin=b"text").refused("everlearn.sdm.SDM")
    assert command("info", "future").refused("'hologram' model, which this everlearn cannot open")


def test_classifiers_merge_and_other_kinds_say_why_not(command):
    Classifier().fit(["where is my parcel"], ["track"]).save("a")
    Classifier().fit(["refund me", "my parcel is late"], ["refund", "track"]).save("b")
    assert "2 labels" in command("merge", "both", "a", "b").err
    assert Classifier.load("both").class_count_.tolist() == [1, 2]
    command("learn", "text", stdin=b"some text")
    SDM(64, 100).save("memory")
    assert command("merge", "new", "a", "text").refused("'stream' model, and a a 'classifier'")
    assert command("merge", "new", "memory", "memory").refused(
        "stream models and classifiers merge"
    )
    assert sorted(os.listdir()) == ["a", "b", "both", "memory", "text"]
