"""The fast step against independent statements of the same mathematics, in double precision."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

from benchmarks.cmp import dense
from benchmarks.samples import access_log, invented_language
from everlearn.bench.continual.bigram import Bigram
from everlearn.cmp import CMP, TERMS, blocks, leaky, loops, memory, tensors
from everlearn.cmp.codes import DenseCodes, random_codes, winners
from everlearn.cmp.network import passes
from everlearn.cmp.recurrence import Recurrence
from everlearn.cmp.settings import Settings
from everlearn.cmp.windows import Sampler

PROSE, LOG = invented_language(0, 20_000), access_log(0, 300)


def start(model):
    settings = Settings(**model.settings)
    weights = {name: each.double() for name, each in tensors.initial(settings).items()}
    slots = {name: normalize(weights[name], dim=0) for name in weights if name.startswith("slots")}
    return settings, weights | slots


def copied(weights):
    return {name: each.clone() for name, each in weights.items()}


def draw(text, settings, count, length):
    return Sampler(text, settings.context, length, np.random.default_rng(0)).draw(count, "cpu")


@pytest.mark.parametrize(
    ("r", "length", "as_gpu", "kind"),
    [(200, 23, False, "recurrent"), (128, 23, False, "stepwise"), (200, 30, True, "stepwise")],
)
def test_training_agrees_with_the_dense_transcription(r, length, as_gpu, kind, monkeypatch):
    monkeypatch.setattr(loops, "can_take", lambda tensor: not as_gpu)
    monkeypatch.setattr(leaky, "_CHUNK", 16)
    settings, ours = start(CMP(r, rate=1.0, memory=kind))
    for number, name in enumerate(tensors.readouts(settings)):
        ours[f"importance.{name}"] += number / 10
    theirs, register = copied(ours), ours["slots.register"].clone()
    throttles = {
        n: 1 / (1 + 5 * float(ours[f"importance.{n}"])) for n in tensors.readouts(settings)
    }
    windows = torch.cat([draw(PROSE, settings, 135, length), draw(LOG, settings, 105, length)])
    steps = passes(settings, ours, windows[:, :-1], 3)
    for step, batch in zip(steps, windows.split(3), strict=True):
        assert_close(step.logits(), dense.step(theirs, batch, 1.0, 5.0, kind == "recurrent"))
        step.learn(batch[:, 3:], throttles)
    assert_close(ours, theirs)
    assert (ours["slots.register"] * register).sum(0).min() < 0.2, "nothing was promoted"


def test_long_text_is_scored_as_if_in_one_window():
    model = CMP(64, steps=20, batch=2, rate=2.0)
    model.learn(PROSE)
    window = torch.tensor([list(b"\n\n\n" + PROSE[:9000])])
    logits = dense.step(copied(model._tensors), window, rate=0, protection=0)[0]
    expected = cross_entropy(logits, window[0, 3:], reduction="none") / np.log(2)
    np.testing.assert_allclose(model.surprise(PROSE[:9000]), expected, atol=1e-4)


def test_a_recurrent_memory_refers_to_what_no_other_term_reaches():
    openings, between, ending = (LOG[:500], PROSE[:500]), b" " * 5000, PROSE[1000:1100]
    for kind, remembers in (("recurrent", True), ("stepwise", False)):
        model = CMP(64, steps=10, batch=2, rate=2.0, memory=kind)
        model.learn(PROSE)
        before = copied(model._tensors)
        first, second = (model.surprise(each + between + ending)[-100:] for each in openings)
        assert (np.abs(first - second).max() > 1e-3) == remembers
        assert_close(model._tensors, before, rtol=0, atol=0)


def test_a_recurrent_memory_reads_dense_codes_as_it_reads_sparse_ones():
    settings, weights = start(CMP(64))
    codes = winners(torch.randn(20, 64, generator=torch.Generator().manual_seed(0)).double(), 4)
    rows = torch.randint(20, (1, 400), generator=torch.Generator().manual_seed(0))
    roles = "slots", "matches", "threshold"
    tiers = {n: memory.Tier(*(weights[f"{role}.{n}"] for role in roles)) for n in settings.slots}
    errors = torch.linspace(-1, 1, 400 * 256).view(400, 256).double()
    sparse, full = (Recurrence(tiers, each, rows) for each in (codes, DenseCodes(codes.dense())))
    assert_close(dict(sparse.changes(errors)), dict(full.changes(errors)))


def test_the_bigram_table_starts_as_the_first_domains_floor_and_only_once():
    model, floor = CMP(64, steps=1, batch=1, rate=0), Bigram()
    floor.learn(PROSE)
    for text in (PROSE, LOG):
        model.learn(text)
        assert model.score(PROSE[:900]) == pytest.approx(floor.score_many([PROSE[:900]])[0], 1e-5)
    assert model.throttles["bigram"] == 1
    blank = CMP(64, steps=1, batch=1, rate=0, bigram_start="zero")
    blank.learn(PROSE)
    assert blank.score(PROSE[:900]) == pytest.approx(8)


def test_importance_sums_each_domains_mean_movement():
    model, total = CMP(64, steps=5, batch=2), 0
    for text in (PROSE, LOG):
        before = model._tensors["readout.code"].clone()
        model.learn(text)
        total += float((model._tensors["readout.code"] - before).abs().mean())
    assert model.throttles["code"] == pytest.approx(1 / (1 + 5 * total), abs=1e-7)


def test_strong_protection_holds_the_readout_still():
    model = CMP(64, steps=5, batch=2, protection=1e9, without=["buffer", "register", "prediction"])
    model.learn(PROSE)
    before = model.score(LOG[:500])
    model.learn(LOG)
    assert model.score(LOG[:500]) == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("term", TERMS)
def test_a_term_that_is_off_is_a_term_with_no_weights(term):
    whole, ours = start(CMP(64))
    for name in tensors.readouts(whole):
        ours[f"readout.{name}"].normal_(generator=torch.Generator().manual_seed(0))
        ours[f"readout.{name}"] *= not name.startswith(term)
    settings, needed = start(CMP(64, without=[term]))
    windows = draw(PROSE, settings, 2, 20)
    logits = next(
        passes(settings, {name: ours[name] for name in needed}, windows[:, :-1], 2)
    ).logits()
    assert_close(logits, dense.step(ours, windows, 0, 0))


def test_the_threshold_is_just_under_what_chance_reaches():
    chance = torch.Generator().manual_seed(0)
    draws = [random_codes(64, 1024, 64, chance) for _ in range(20)]
    highest = np.mean([(codes @ codes.T).triu(1).max() for codes in draws])
    assert float(memory.match_threshold(1024, 64, 64, chance)) == pytest.approx(0.86 * highest, 0.1)


def test_winners_are_chosen_by_magnitude_even_among_ties():
    codes = winners(torch.tensor([[1.0, -4, 0, 3], [2, 2, 2, 2], [0, 0, 0, 0]]), 2).dense()
    assert_close(codes[0], torch.tensor([0, -0.8, 0, 0.6]))
    assert codes.count_nonzero(1).tolist() == [2, 2, 0]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_block_follows_the_gradient_through_its_own_readout_alone(sparse):
    settings, ours = start(CMP.depth_line(3, r=64, sparse_blocks=sparse))
    readouts = [f"readout.{name}" for name in blocks.readout_names(settings)]
    for seed, name in enumerate(readouts):
        ours[name].normal_(generator=torch.Generator().manual_seed(seed))
    theirs = {name: each.clone().requires_grad_() for name, each in ours.items()}
    windows = draw(PROSE, settings, 2, 12)
    below = torch.eye(256, dtype=torch.float64)[windows[:, :-1]]
    logits = theirs["readout.bias"] + below[:, -12:] @ theirs["readout.bigram"]
    for name, readout in zip(blocks.block_names(settings), readouts, strict=True):
        bound = (below[:, :-1] @ theirs[f"{name}.left"]) * (below[:, 1:] @ theirs[f"{name}.right"])
        code = dense.sparse_code(bound, settings.k) if sparse else normalize(bound, dim=2)
        logits, below = logits + code[:, -12:] @ theirs[readout], code.detach()
    cross_entropy(logits.flatten(0, 1), windows[:, -12:].flatten()).backward()
    step = next(passes(settings, ours, windows[:, :-1], 2))
    step.learn(windows[:, -12:], dict.fromkeys(tensors.readouts(settings), 1.0))
    for name, each in theirs.items():
        if each.grad is not None:
            gain = 1 if name.startswith("readout") else settings.r * blocks.GAIN
            assert_close(ours[name], each.detach() - settings.rate * gain * each.grad)
