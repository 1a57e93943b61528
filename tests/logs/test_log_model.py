import copy
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.samples import service_log
from everlearn import EverlearnError, LogModel
from everlearn.logs import folding

STAMP = b"Sun Apr 06 10:00:00 "
OUTAGE = STAMP + b"ERROR connection to 10.1.2.3 refused"
DAY = 24 * 3600


@pytest.fixture(scope="module")
def normal():
    return service_log(seed=2, lines=12_000).splitlines()


@pytest.fixture(scope="module")
def warmed(normal):
    model = LogModel()
    model.watch(normal[:3000])
    return model


@pytest.fixture
def model(warmed):
    return copy.copy(warmed)


@pytest.mark.parametrize(
    "variable",
    [
        b"2031-03-04T05:06:07.089+01:00",
        b"04/Mar/2031:05:06:07",
        b"Mar  4",
        b"4 March",
        b"Tuesday",
        b"10.0.0.1:8080",
        b"fe80::1ff:fe23:4567",
        b"ab:cd:ef:01:23:45",
        b"abcdefab-12ab-4cde-aaaa-0123456789ab",
        b"0x7ffe",
        b"-12.5",
    ],
)
def test_times_ids_and_addresses_fold_away(variable):
    assert folding.fold(b"at [" + variable + b"] Marked").shape == b"at [0] Marked"


def test_steady_traffic_is_quiet_however_its_names_and_dates_change(model, normal):
    assert len({alarm.id for alarm in model.watch(normal[3000:])}) <= 3


def test_the_odd_line_comes_out_with_its_span(model, normal):
    odd = STAMP + b"INFO job 5c1f0a2e-0000-4000-8000-1234567890ab abandoned on worker-qzhwk"
    (alarm,) = model.watch([*normal[3000:3050], odd, *normal[3050:3100]])
    assert (alarm.index, alarm.line) == (50, odd)
    assert odd[slice(*model.span(odd))].startswith(b"abandoned")


def test_a_new_status_code_is_news_and_a_new_duration_is_not(model):
    line = STAMP + b"INFO request id=x7Tq2 user=someone status=%d took %d ms"
    assert model.watch([line % (200, 999)]) == []
    (alarm,) = model.watch([line % (503, 12)])
    assert alarm.line[slice(*model.span(alarm.line))] == b"503"


def test_an_outage_does_not_become_normal(model, normal):
    chance = random.Random(0)
    names = ("".join(chance.choices(string.ascii_lowercase, k=7)).encode() for _ in range(5000))
    outage = [OUTAGE] * 100_000 + [OUTAGE + b" for " + name for name in names]
    alarms = model.watch(outage, now=0)
    assert len(alarms) == len(outage)
    assert len({alarm.id for alarm in alarms}) <= 2
    model.watch(normal[3000:], now=DAY)
    assert len(model.watch([OUTAGE, STAMP + b"ERROR disk is full"], now=2 * DAY)) == 2


def test_a_burst_of_unlike_errors_does_not_blunt_the_threshold(model, normal):
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(3000)]
    burst = [" ".join(chance.sample(words, 6)) for _ in range(1000)]
    assert len(model.watch(burst)) > 950
    assert model.watch([OUTAGE])


@pytest.mark.parametrize("how", ["accepted", "learned", "recurring"])
def test_a_flagged_line_becomes_normal_only_so(model, how):
    (alarm,) = model.watch([OUTAGE], now=0)
    if how == "accepted":
        model.accept(alarm.id)
    elif how == "learned":
        model.learn([OUTAGE])
    else:
        assert all(model.watch([OUTAGE], now=day * DAY) for day in range(1, 8))
    assert model.watch([OUTAGE.replace(b"10.1.2.3", b"10.9.9.9")], now=8 * DAY) == []
    with pytest.raises(EverlearnError, match="no event has the id"):
        model.accept(alarm.id)


def test_the_folding_is_stored_with_the_model(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    assert LogModel.load(tmp_path / "model").score_many([OUTAGE]) == model.score_many([OUTAGE])
    monkeypatch.setattr(folding, "VERSION", 2)
    with pytest.raises(EverlearnError, match="folds lines"):
        LogModel.load(tmp_path / "model")


@given(st.lists(st.binary(max_size=40) | st.text("ab 1.:=\n", max_size=20).map(str.encode)))
def test_any_bytes_get_a_score_and_a_span(warmed, lines):
    assert (warmed.score_many(lines) >= 0).sum() == len(lines)
    for line in lines:
        start, stop = warmed.span(line)
        assert 0 <= start <= stop <= len(line)
