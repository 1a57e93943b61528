"""CALM's System 1: recall, novelty and replay through an SDM."""

import subprocess
import sys

import numpy as np
import pytest
import xxhash

from everlearn import Memory
from everlearn.memory.episodes.distributed import SdmCodes, novelty_in_turn, read_back

RNG = np.random.default_rng(0)
CODES = RNG.integers(256, size=(60, 48), dtype=np.uint8)
NOISE = np.packbits(RNG.random((60, 384)) < 0.15, axis=1)


class WordEncoder:
    """A sum of a random vector for each word."""

    name = "words"

    def encode(self, texts):
        def vector(word):
            return np.random.default_rng(xxhash.xxh32_intdigest(word.encode())).normal(size=384)

        rows = np.array([sum(map(vector, text.split())) for text in texts], np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("design", [{}, {"activation": "radius", "rule": "kanerva"}])
def test_a_noisy_cue_reads_its_episode(design):
    index, ids = SdmCodes(384, **design), np.arange(100, 160)
    index.add(ids, CODES)
    assert [index.search(cue, 1)[0] for cue in CODES ^ NOISE] == ids.tolist()
    assert set(index.search(CODES[0], 5, among=ids[7:9])) == {107, 108}


def test_recall_comes_from_the_counters_and_not_from_the_cue():
    index = SdmCodes(384, locations=1, active=1, rule="kanerva", cue_weight=0)
    index.add(np.arange(60), CODES)
    assert len({index.search(cue, 1)[0] for cue in CODES}) == 1


def test_a_repeat_is_not_novel_and_a_variant_is_less_so():
    novelty = novelty_in_turn(np.r_[CODES[:20], CODES[:5], (CODES ^ NOISE)[5:10]])
    assert novelty[20:25].max() == 0 < novelty[25:].min()
    assert novelty[25:].max() < novelty[:20].min()


def test_replay_reads_back_what_was_drawn():
    assert read_back(CODES, [3, 59, 0]) == [3, 59, 0]


def test_a_memory_recalls_and_forgets_through_an_sdm(tmp_path):
    with Memory(tmp_path, encoder=WordEncoder(), index=SdmCodes) as memory:
        assert memory.recall("anything") == []
        memory.remember_many([f"note {number} of many" for number in range(400)])
        kept = memory.remember("the boiler code is 7731", scope="home")
        assert memory.recall("the boiler code", 1)[0].id == kept.id
        assert [each.id for each in memory.recall("note", scope="home")] == [kept.id]
        memory.forget(kept.id)
        assert kept.id not in [each.id for each in memory.recall("the boiler code")]


def test_the_default_memory_does_not_import_it():
    code = "import sys, everlearn.memory; print(any('distributed' in x for x in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
