import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.llm import Settings
from everlearn.llm.adapters.replay import choose_replay
from everlearn.memory.episodes.distributed import SdmCodes


@pytest.mark.parametrize(("sdm", "reads"), [(Settings.sdm, 0), (["recall"], 1)])
def test_recall_goes_through_the_sdm_only_when_set(opened, monkeypatch, sdm, reads):
    calls, search = [], SdmCodes.search
    monkeypatch.setattr(SdmCodes, "search", lambda *given: calls.append(1) or search(*given))
    assistant = opened(sdm=sdm)
    kept = assistant.remember("The spare key is under the mat.")
    assert assistant.recall("Where is the key?")[0].id == kept.id
    assert min(len(calls), 1) == reads


@pytest.mark.parametrize("sdm", [["novelty"], ["novelty", "replay"]])
def test_replay_by_an_sdm_passes_over_repeats(sdm):
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(60, 48), dtype=np.uint8)
    codes[20:] = codes[0]
    drawn = choose_replay(codes, [0.0] * 60, 10, rng, sdm)
    assert len(set(drawn)) == 10
    assert max(drawn) < 20


def test_an_unknown_use_is_named():
    with pytest.raises(EverlearnError, match="use of the SDM"):
        Settings(sdm=["dreams"])
