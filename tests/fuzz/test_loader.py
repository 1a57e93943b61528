"""A model file that makes no sense is refused, or works: even under a right checksum."""

from contextlib import suppress

import pytest
from fuzzing import ROUNDS, chance_for, damaged_array, damaged_bytes, damaged_value
from test_contract import CASES

from everlearn import EverlearnError, ModelFileError, cli
from everlearn.core import model_file
from everlearn.core.model_file import Snapshot
from everlearn.jobs.models import load_any

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Absurd weights overflow.


def damaged(snapshot, chance):
    """The damaged snapshot, and the name of the part."""
    if chance.random() < 0.4:
        return Snapshot(damaged_value(snapshot.settings, chance), snapshot.arrays), "settings"
    name = chance.choice(sorted(snapshot.arrays))
    arrays = snapshot.arrays | {name: damaged_array(snapshot.arrays[name], chance)}
    return Snapshot(snapshot.settings, arrays), name


def use(path, case, lesson):
    try:
        model = load_any(path)
    except ModelFileError:
        return False
    for arguments in ([], ["--json"]):
        assert cli.run(["info", str(path), *arguments]) in (0, 1)
    if getattr(model, "encoder", None):  # Using it would fetch a model of that name.
        return True
    for step in (case.probe, lambda it: case.learn(it, lesson), case.probe):
        with suppress(EverlearnError):
            step(model)
    with suppress(ModelFileError):
        model.save(path)
    return True


@pytest.mark.parametrize("name", CASES)
def test_damage_under_a_right_checksum(name, tmp_path):
    case, chance, path = CASES[name], chance_for(name), tmp_path / "model"
    model = case.taught(case.lessons[1:])
    model.save(path)
    assert use(path, case, case.lessons[1])
    for _ in range(12 * ROUNDS):
        model_file.write(path, model.kind, damaged(model._snapshot(), chance)[0])
        use(path, case, case.lessons[1])


def test_damage_to_the_bytes(tmp_path):
    chance, path = chance_for("bytes"), tmp_path / "model"
    CASES["encoder"].make().save(path)
    whole = path.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    for _ in range(300 * ROUNDS):
        start = damaged_bytes(whole[:header], chance)
        if chance.random() < 0.5:  # With its new length, the header gets as far as being parsed.
            start = len(start[8:]).to_bytes(8, "little") + start[8:]
        path.write_bytes(start + whole[header:])
        with suppress(ModelFileError):
            assert load_any(path)._snapshot().settings == CASES["encoder"].make()._settings


def test_a_model_that_has_overflowed_does_not_replace_a_sound_file(tmp_path):
    graph, path = CASES["graph"].make(), tmp_path / "model"
    graph.save(path)
    before = path.read_bytes()
    graph._net.weights[0] = float("inf")
    with pytest.raises(ModelFileError, match="weights has overflowed"):
        graph.save(path)
    assert path.read_bytes() == before
