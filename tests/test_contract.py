"""What every learner promises. A new learner fails the first test until it has a case here."""

import copy
import pickle
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
import pytest
from safetensors.numpy import load_file

import everlearn
from benchmarks.samples import (
    access_log,
    invented_language,
    labelled_phrases,
    order_records,
    service_log,
)
from everlearn import (
    Classifier,
    ConflictError,
    EverlearnError,
    LogModel,
    ModelFileError,
    StreamModel,
    WordModel,
)
from everlearn.core import model_file
from everlearn.core.learner import Learner
from everlearn.graph import Graph
from everlearn.sdm import SDM, Committee, Encoder, HammingIndex, Hierarchy, SequenceMemory
from everlearn.sdm.packed import random_rows


@dataclass
class Case:
    make: Callable
    lessons: list
    learn: Callable  # (learner, lesson)
    probe: Callable  # learner -> an array of its answers
    bad_lessons: list

    def taught(self, lessons):
        learner = self.make()
        for lesson in lessons:
            self.learn(learner, lesson)
        return learner


def stream_case(**settings):
    prose, log = invented_language(0, 200_000), access_log(0, 3000)
    return Case(
        make=lambda: StreamModel(**settings),
        lessons=[
            prose,
            "one line\n",
            log,
            "",
            *log.splitlines(True)[:3],
            order_records(0, 3000),
            prose[::-1],
        ],
        learn=StreamModel.learn,
        probe=lambda model: model.score_many([prose[:300], log[:300], "unheard of", b"\xff\x00"]),
        bad_lessons=[None, 5, ["text"], np.zeros(3)],
    )


def bits_case(make, learn, probe):
    rows = random_rows(700, 100, np.random.default_rng(0))
    return Case(
        make=make,
        lessons=[rows[:20], rows[20], rows[21:]],
        learn=learn,
        probe=lambda learner: probe(learner, rows[::35]),
        bad_lessons=[None, "text", rows[:0], rows[:, :5], np.full((2, 13), np.nan)],
    )


def encoder_case():
    vectors = np.random.default_rng(0).normal(size=(60, 8))
    return Case(
        make=lambda: Encoder(8, 32, "semantic"),
        lessons=[vectors[:30], vectors[30:]],
        learn=Encoder.fit,
        probe=lambda encoder: encoder.encode(vectors),
        bad_lessons=[None, "text", vectors[:0], vectors[:, :5], vectors * np.nan],
    )


def tiny_cmp(**settings):
    from everlearn.cmp import CMP  # Not at the top, so that the other cases run without PyTorch.

    return CMP(r=32, steps=12, batch=2, length=32, **settings)


def cmp_case(**settings):
    return replace(
        stream_case(),
        make=lambda: tiny_cmp(**settings),
        learn=lambda model, lesson: model.learn(lesson),
    )


def words_case(**settings):
    return replace(stream_case(), make=lambda: WordModel(**settings), learn=WordModel.learn)


def logs_case():
    return Case(
        make=lambda: LogModel(warm_up=200),
        lessons=[service_log(0, 500), "one line", "", access_log(0, 300), order_records(0, 300)],
        learn=LogModel.learn,
        probe=lambda model: model.score_many([service_log(1, 1), order_records(1, 1), b"\xff"]),
        bad_lessons=[None, 5, ["text", None], np.zeros(3)],
    )


def classifier_case(inputs, labels):
    return Case(
        make=Classifier,
        lessons=[(inputs[at], labels[at]) for at in (slice(3), slice(3, 200), slice(200, 202))],
        learn=lambda classifier, lesson: classifier.partial_fit(*lesson),
        probe=lambda classifier: classifier.predict_proba(inputs[::20]),
        bad_lessons=[(inputs[:0], []), (inputs[:2], labels[:1]), ([[np.nan] * 4], labels[:1])],
    )


def graph_case():
    def learn(graph, lesson):
        for expected in [1] * 20:
            graph.ask(lesson, expected)

    def probe(graph):
        twin = graph.frozen_copy()
        return np.r_[twin.feed(np.eye(3), every=True).ravel(), twin.edges()[2]]

    return Case(Graph, [(0, 1), (1, 1), (0, 0)], learn, probe, [None, "01", (1,), (np.nan, 0)])


def readout_case():
    steps = np.random.default_rng(0).normal(0, 5, (30, 6, 2))

    def probe(graph):  # An untrained readout refuses to predict, but the graph still runs.
        return graph.predict(steps) if graph.ticks else graph.frozen_copy().feed(steps[0])

    return Case(
        make=lambda: Graph("reservoir", 0, {"regions.pool.size": 40, "readout.kind": "regression"}),
        lessons=[steps[:10], steps[10:]],
        learn=lambda graph, lesson: graph.fit(lesson, steps[: np.size(lesson) // 12], epochs=2),
        probe=probe,
        bad_lessons=[None, "text", steps[:0], steps[..., :1], steps * np.nan],
    )


CASES = {
    "classifier": classifier_case(*labelled_phrases(0, 202, 5)),
    "classifier-vectors": classifier_case(
        np.random.default_rng(0).normal(size=(202, 4)), np.arange(202) % 5
    ),
    "graph": graph_case(),
    "graph-readout": readout_case(),
    "encoder": encoder_case(),
    "sdm": bits_case(lambda: SDM(100, 500), SDM.write, SDM.read),
    "sdm-hetero": bits_case(
        lambda: SDM(100, 500, activation="adaptive"),
        lambda it, rows: it.write(rows, rows if np.size(rows) < 500 else rows[::-1]),
        SDM.read,
    ),
    "sdm-allocated": bits_case(lambda: SDM(100, None), SDM.write, SDM.read),
    "sdm-committee": bits_case(
        lambda: Committee([100, 100], 100, locations=300, activation="selected"),
        lambda it, rows: it.write([rows, rows], rows),
        lambda it, rows: it.read([rows, None]),
    ),
    "sdm-hierarchy": bits_case(
        lambda: Hierarchy([100, 100], locations=300),
        lambda it, rows: it.write([rows, rows]),
        lambda it, rows: it.read([rows, None])[1],
    ),
    "sdm-sequences": bits_case(
        lambda: SequenceMemory(100), SequenceMemory.write, lambda it, rows: it.complete(rows[0], 5)
    ),
    "hamming-index": bits_case(
        lambda: HammingIndex(100), HammingIndex.add, lambda it, rows: np.array(it.search(rows, 3))
    ),
    "cmp": cmp_case(),
    "cmp-blocks": cmp_case(blocks=2, sparse_blocks=True),
    "logs": logs_case(),
    "stream": stream_case(),
    "stream-fast": stream_case(preset="fast"),
    "stream-capped": stream_case(max_size=5_000_000),
    "words": words_case(),
    "words-capped": words_case(order=4, max_size=1_000_000),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def stored(learner, path):
    learner.save(path, overwrite=True)
    return path.read_bytes()


def leaves(base):
    """The classes that are built on this one, and that nothing else is built on."""
    return {leaf for each in base.__subclasses__() for leaf in leaves(each)} or {base}


def test_every_learner_has_a_case():
    for package in pkgutil.iter_modules(everlearn.__path__, "everlearn."):
        if package.ispkg:
            import_module(package.name)
    assert leaves(Learner) == {type(case.make()) for case in CASES.values()}


def test_answers_before_learning_anything(case):
    assert np.isfinite(case.probe(case.make())).all()


def test_learning_changes_answers(case):
    assert not np.array_equal(case.probe(case.make()), case.probe(case.taught(case.lessons[:1])))


def test_answering_changes_nothing(case, tmp_path):
    learner = case.taught(case.lessons)
    before, answers = stored(learner, tmp_path / "model"), case.probe(learner)
    assert np.array_equal(case.probe(learner), answers)
    assert stored(learner, tmp_path / "model") == before


def test_save_load_and_continue_is_identical_to_never_stopping(case, tmp_path):
    resumed, path = case.make(), tmp_path / "resumed"
    for lesson in case.lessons:
        resumed.save(path)
        resumed = type(resumed).load(path)
        case.learn(resumed, lesson)
    steady = case.taught(case.lessons)
    assert stored(resumed, path) == stored(steady, tmp_path / "steady")
    assert np.array_equal(case.probe(type(steady).load(path)), case.probe(steady))


def test_learning_after_loading_leaves_the_file_alone(case, tmp_path):
    learner = case.taught(case.lessons[:1])
    before = stored(learner, tmp_path / "model")
    case.learn(type(learner).load(tmp_path / "model"), case.lessons[-1])
    assert (tmp_path / "model").read_bytes() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_is_equal_and_independent(case, duplicate):
    learner = case.taught(case.lessons[:1])
    twin, answers = duplicate(learner), case.probe(learner)
    case.learn(learner, case.lessons[-1])
    del learner
    assert np.array_equal(case.probe(twin), answers)


def test_bad_input_is_refused_and_changes_nothing(case, tmp_path):
    learner = case.taught(case.lessons[:1])
    before = stored(learner, tmp_path / "model")
    for lesson in case.bad_lessons:
        with pytest.raises(EverlearnError):
            case.learn(learner, lesson)
    assert stored(learner, tmp_path / "model") == before


def test_the_file_is_plain_safetensors(case, tmp_path):
    learner = case.taught(case.lessons[:1])
    learner.save(tmp_path / "model")
    ours = model_file.read(tmp_path / "model", learner.kind)[0].arrays
    np.testing.assert_equal(load_file(tmp_path / "model"), ours)


def test_the_second_of_two_writers_is_stopped(case, tmp_path):
    path, first = tmp_path / "model", case.make()
    first.save(path)
    second = type(first).load(path)
    case.learn(first, case.lessons[0])
    case.learn(second, case.lessons[-1])
    first.save(path)
    with pytest.raises(ConflictError, match="another writer"):
        second.save(path)
    assert np.array_equal(case.probe(type(first).load(path)), case.probe(first))
    second.save(path, overwrite=True)
    assert np.array_equal(case.probe(type(first).load(path)), case.probe(second))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda array: None,
        lambda array: array.astype(np.float16 if array.dtype != np.float16 else np.float32),
        lambda array: array[..., None],
    ],
    ids=["missing", "wrong type", "wrong shape"],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_wrong_array_is_refused_even_under_a_right_checksum(case, tmp_path, spoil):
    learner, path = case.taught(case.lessons[:1]), tmp_path / "model"
    snapshot = learner._snapshot()
    for name, array in snapshot.arrays.items():
        arrays = {
            key: value
            for key, value in (snapshot.arrays | {name: spoil(array)}).items()
            if value is not None
        }
        model_file.write(path, learner.kind, model_file.Snapshot(snapshot.settings, arrays))
        with pytest.raises(ModelFileError, match="damaged"):
            type(learner).load(path)
