import copy
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.samples import service_log
from everlearn import EverlearnError, LogModel

STAMP = "Sun Apr 06 10:00:00 "
OUTAGE = STAMP + "ERROR connection to 10.1.2.3 refused"
DAY = 24 * 3600


def random_words(rng, count):
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count))


@pytest.fixture(scope="module")
def normal():
    return service_log(seed=2, lines=8000).splitlines()


@pytest.fixture(scope="module")
def warmed(normal):
    model = LogModel()
    model.watch(normal[:3000])
    return model


@pytest.fixture
def model(warmed):
    return copy.copy(warmed)


def taught(*lines):
    model = LogModel(warm_up=0)
    model.learn(lines * 200)
    return model


def test_steady_traffic_is_quiet_however_its_names_and_dates_change(model, normal):
    assert model.watch(normal[3000:]) == []
    assert not model.score_many(normal[3000:]).any()


@pytest.mark.parametrize(
    ("known", "same"),
    [
        ("Accepted password for alice from 10.0.0.1", "Accepted password for bob from 10.0.0.2"),
        ("Invalid user test1 from 10.0.0.1", "Invalid user admin from 10.0.0.2"),
        ("INFO login ok user=alice", "INFO login ok user=failure"),
        ("Mar  3 10:00:00 web cron[1]: job done", "Mar  3 10:00:00 db cron[2]: job done"),
        ('{"msg": "paid", "customer_id": "ann"}', '{"customer_id": "bo", "msg": "paid", "n": 1}'),
        ("INFO [main] cache was filled", "INFO [pool worker] cache was filled"),
    ],
)
def test_another_name_is_no_new_message(known, same):
    assert taught(known).watch([same]) == []


@pytest.mark.parametrize(
    ("known", "other", "severity"),
    [
        ("INFO session opened", "INFO session closed", "notice"),
        ("INFO user login", "INFO user logout", "notice"),
        ("INFO replica state=ready", "INFO replica state=syncing", "notice"),
        ("INFO job 3 finished", "INFO job 3 not finished", "notice"),
        ("INFO tests done, 0 failed", "INFO tests done, 3 failed", "notice"),
        ("INFO lock taken", "WARN lock taken", "notice"),
        ("INFO lock taken", "WARN lock taken by us has expired", "page"),
        ("INFO lock taken", "FATAL lock taken", "page"),
        ("INFO lock taken", "INFO worker ran out of memory", "page"),
        ("INFO lock taken", "Kernel panic - not syncing", "page"),
        ("INFO lock taken", "INFO retry set to timeout=30 with no errors", "notice"),
        ("suite one part two PASSED", "suite one part two FAILED", "page"),
        ("连接10.0.0.1成功", "连接10.0.0.1失败", "notice"),
    ],
)
def test_a_new_message_has_a_severity(known, other, severity):
    assert [alarm.severity for alarm in taught(known).watch([known, other])] == [severity]


def test_a_new_status_is_news_and_its_span_says_so(model):
    line = STAMP + "INFO request id=x7Tq2 user=someone status=%d took %d ms"
    assert model.watch([line % (200, 999)]) == []
    (alarm,) = model.watch([line % (503, 12)])
    assert alarm.line[slice(*model.span(alarm.line))] == b"503"


def test_free_text_is_quiet_and_hides_nothing_else():
    rng, model = random.Random(0), LogModel()
    lines = [f"INFO searched {random_words(rng, rng.randint(1, 6))} in 3 ms" for _ in range(3000)]
    assert model.watch(lines) == []
    odd = ["INFO searched until the index crashed in 3 ms", "INFO index rebuilt"]
    assert [alarm.severity for alarm in model.watch(odd)] == ["page", "notice"]


def test_an_outage_does_not_become_normal(model, normal):
    rng = random.Random(0)
    outage = [OUTAGE] * 20_000 + [f"{OUTAGE} for {random_words(rng, 1)}" for _ in range(2000)]
    alarms = model.watch(outage, now=0)
    assert len(alarms) == len(outage)
    assert len({alarm.id for alarm in alarms}) <= 3
    model.watch(normal[3000:], now=DAY)
    assert len(model.watch([OUTAGE], now=2 * DAY)) == 1


def test_a_flood_of_unlike_lines_blunts_nothing_and_each_id_can_be_accepted(model, normal):
    rng, model.max_size = random.Random(0), 1 << 20
    burst = [f"ERROR {random_words(rng, 6)}" for _ in range(1000)]
    alarms = model.watch(burst)
    assert len({alarm.id for alarm in alarms}) == 1000 > len(model.suspects)
    model.accept(alarms[0].id)
    assert [alarm.index for alarm in model.watch([burst[0], OUTAGE, *normal[:500]])] == [1]


@pytest.mark.parametrize("how", ["accepted", "all accepted", "learned", "recurring"])
def test_a_flagged_line_becomes_normal_only_so(model, how):
    (alarm,) = model.watch([OUTAGE], now=0)
    if "accepted" in how:
        model.accept("all" if "all" in how else alarm.id)
    elif how == "learned":
        model.learn([OUTAGE])
    else:
        assert all(model.watch([OUTAGE], now=day * DAY) for day in range(1, 8))
    assert model.watch([OUTAGE.replace("10.1.2.3", "10.9.9.9")], now=8 * DAY) == []


def test_a_mistyped_id_is_refused(model):
    (alarm,) = model.watch([OUTAGE])
    with pytest.raises(EverlearnError, match="no event has the id"):
        model.accept(alarm.id[::-1])


@given(st.lists(st.binary(max_size=40) | st.text('ab 1.:=\n{}"\\%', max_size=30).map(str.encode)))
def test_any_bytes_get_a_score_and_a_span(warmed, lines):
    assert (warmed.score_many(lines) >= 0).sum() == len(lines)
    for line in lines:
        start, stop = warmed.span(line)
        assert 0 <= start <= stop <= len(line)


def test_a_line_of_very_many_words_still_shows_its_failure():
    many = random_words(random.Random(0), 500)
    assert len(taught(many).watch([many, f"{many} segfault"])) == 1
