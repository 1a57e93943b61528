import json
import re
from datetime import datetime
from itertools import accumulate, chain
from pathlib import Path
from random import Random

import pytest

from benchmarks.logs.traffic import DAY, HOUR, INCIDENTS, START, Entry, entries, log

MORNING = START + 9 * HOUR


def traffic(incident="", during=range(0), seconds=1800, start=MORNING, format="plain"):
    return log(format, entries(1, start, seconds, 4, incident, during))


def pages(events):
    return [event for event in events if event["severity"] == "page"]


def seconds(event):
    return datetime.fromisoformat(event["time"]).timestamp() - MORNING


def steady(span, gap, fields=lambda _: {}, message="polled"):
    return [
        Entry(MORNING + at, "INFO", message, fields(at)) for at in range(span.start, span.stop, gap)
    ]


@pytest.mark.parametrize(("number", "incident"), list(enumerate(INCIDENTS)))
def test_an_incident_pages_once_within_a_minute_and_ends(watch, number, incident):
    format = ["plain", "json", "logfmt"][number % 3]
    events = watch(traffic(incident, range(1200, 1500), format=format))
    (page,) = pages(events)
    assert INCIDENTS[incident] in (page["kind"], "any")
    assert 0 <= seconds(page) - 1200 <= (150 if incident == "heartbeat stops" else 60)
    (end,) = (event for event in events if event["state"] == "ended")
    assert (end["id"], end["new"]) == (page["id"], False)
    assert 1500 <= seconds(end) < 1750
    assert {event["incident"] for event in events if event["kind"] != "new"} == {page["id"]}


def test_an_incident_outlives_restarts_and_ends_only_with_the_patience(watch):
    def latency(at):
        return {"latency": f"{(20 + at % 7) * (10 if at >= HOUR else 1)}ms"}

    made = [
        log("plain", iter(steady(range(day * DAY, (day + 1) * DAY), 10, latency)))
        for day in range(3)
    ]
    assert [event["severity"] for event in watch(made[0], "--warm-up", 50, "--patience", 2)] == [
        "page"
    ]
    assert watch(made[1]) == []
    assert [event["reason"] for event in watch(made[2])] == ["taken as normal after 2 days"]


def test_a_later_incident_pages_though_another_goes_on(watch):
    text = traffic("disk", range(900, 1800)) + traffic(
        "503s", range(600), 600, MORNING + 1800
    ).replace(b"percent=4", b"percent=9")
    assert [event["kind"] for event in pages(watch(text))] == ["value", "rate"]


def test_a_nightly_flood_is_expected_from_the_third_night_but_not_at_noon(watch):
    made = steady(range(5 * DAY), 20)
    for start in (*range(17 * HOUR, 4 * DAY, DAY), 4 * DAY + 3 * HOUR):
        made += steady(range(start, start + 300), 1) * 3
    found = pages(watch(log("plain", iter(sorted(made, key=lambda entry: entry.time)))))
    assert [seconds(event) // HOUR for event in found] == [17, 24 + 17, 4 * 24 + 3]


def test_a_slowly_filling_disk_pages_before_it_is_full(watch):
    made = steady(range(10 * HOUR), 30, lambda at: {"used": f"{50 + 5 * at // HOUR}%"})
    (page,) = pages(watch(log("plain", iter(made)), "--warm-up", 50))
    assert page["surprising"] in ("90%", "91%", "92%")


def test_accepting_all_takes_a_new_rate_and_new_messages_as_normal(watch, command):
    first = watch(traffic("flood", range(1500, 1800)) + b"ERROR flag is retired\n")
    assert len(pages(first)) == 2
    assert "rate since" in command("info", "model").out
    command("watch", "model", "--accept", "all")
    later = watch(traffic("flood", range(900), 900, MORNING + 1800) + b"ERROR flag is retired\n")
    assert [event["state"] for event in later] == ["ended"]


def test_what_was_learned_of_an_old_log_holds_for_a_new_one(watch, command):
    Path("good.log").write_bytes(traffic(start=MORNING - 7 * DAY))
    command("learn", "model", "good.log", "--preset", "logs")
    (page,) = pages(watch(traffic("latency", range(5, 300), 300)))
    assert (page["kind"], seconds(page) < 65) == ("value", True)


def test_a_file_that_stops_beside_another_is_missed_and_yesterdays_is_not(command):
    Path("a-1.log").write_bytes(traffic(start=MORNING - 1800))
    Path("a-2.log").write_bytes(traffic())
    Path("b.log").write_bytes(traffic(seconds=1000))
    out = command("watch", "model", ".", "--once", "--json").out
    (page,) = pages(map(json.loads, out.splitlines()))
    assert (page["kind"], page["source"]) == ("silence", "./b.log")


def test_a_stray_stamp_or_a_clock_set_back_is_no_incident(watch):
    stray = traffic(seconds=5, start=MORNING + 9 * DAY).splitlines(True)[0]
    assert (
        pages(
            watch(
                traffic(seconds=900) + stray + traffic(start=MORNING + 900, seconds=900) + traffic()
            )
        )
        == []
    )


def requests(numbers, steps=("received", "checked", "stored", "answered")):
    made = [
        Entry(MORNING + n + at / 8, "INFO", step, {"req": f"r{n}"})
        for n in numbers
        for at, step in enumerate(steps)
    ]
    return log("plain", iter(made))


def test_a_request_is_judged_by_its_mix_of_messages(watch, command):
    odd = requests([400], ("received", "stored", "answered"))
    cut, rest = requests([900], ("received", "checked")), requests([900], ("stored", "answered"))
    (event,) = watch(
        requests(range(400)) + odd + requests(range(401, 900)) + cut, "--group-by", r"req=(\w+)"
    )
    assert (event["group"], event["severity"], event["line"]) == ("r400", "page", 1603)
    assert "0 and not 1 like" in event["reason"]
    assert "checked" in event["reason"]
    command("watch", "model", "--accept", event["id"])
    assert watch(rest + odd.replace(b"r400", b"r901")) == []


def test_a_first_503_is_a_notice_and_many_of_them_page(watch):
    made = entries(1, MORNING, 1500, 4, "503s", range(1200, 1500))
    later = (
        each for each in made if each.fields.get("status") != 503 or each.time > MORNING + 1200
    )
    events = watch(log("nginx", later))
    assert (events[0]["kind"], events[0]["severity"]) == ("new", "notice")
    (page,) = pages(events)
    assert (page["kind"], seconds(page) < 1260) == ("rate", True)


def test_one_slow_request_of_a_rare_kind_is_no_incident(watch):
    times = accumulate(Random(n).expovariate(1 / 40) for n in range(300))
    made = [
        Entry(MORNING + at, "INFO", "sent", {"t": 0.9 if n == 200 else 0.02 + n % 7 / 1000})
        for n, at in enumerate(times)
    ]
    assert watch(log("plain", iter(made)), "--warm-up", 50) == []


def at_random(seed, gap, start, stop, level="INFO", message="payment settled"):
    rng = Random(seed)
    times = accumulate(rng.expovariate(1 / gap) for _ in range(int(2 * (stop - start) / gap)))
    return [Entry(MORNING + start + at, level, message, {}) for at in times if at < stop - start]


def merged(*parts):
    return log("plain", iter(sorted(chain(*parts), key=lambda entry: entry.time)))


def test_a_slow_random_message_is_missed_sooner_than_after_twenty_gaps(watch):
    slow = at_random(1, 300, 0, DAY)
    (page,) = pages(watch(merged(steady(range(DAY + 3 * HOUR), 20), slow)))
    assert (page["kind"], "payment" in page["text"]) == ("silence", True)
    assert 5 < (seconds(page) - (slow[-1].time - MORNING)) / 300 < 15
    assert re.search(r"usual gap is \d{3} s$", page["reason"])


def test_two_close_first_lines_do_not_make_a_message_bursty(watch):
    slow = steady(range(2), 1, message="payment settled") + at_random(1, 60, 60, HOUR)
    (page,) = pages(watch(merged(steady(range(2 * HOUR), 5), slow), "--warm-up", 50))
    assert (page["kind"], "payment" in page["text"]) == ("silence", True)


@pytest.mark.parametrize(
    ("between", "after", "gap", "severity"),
    [
        ("starting mailer", "handed the mail over to the relay", 10, "notice"),
        ("cache is warm", "handed the mail over to the relay", 10, "page"),
        ("starting mailer", "waiting for a lock", 10, "page"),
        ("starting mailer", "cannot hand the mail to the relay", 10, "page"),
        ("starting mailer", "handed the mail over to the relay", 200, "page"),
    ],
)
def test_a_reworded_message_does_not_page_for_silence(watch, between, after, gap, severity):
    made = steady(range(1800), 1) + steady(range(1200), 10, message="sent the mail to the relay")
    made += steady(range(1), 1, message="starting mailer")
    made += steady(range(1200, 1201), 1, message=between)
    made += steady(range(1201, 1800), gap, message=after)
    events = watch(log("plain", iter(sorted(made, key=lambda entry: entry[0]))))
    assert [event["severity"] for event in events if event["kind"] == "silence"] == [severity]


def test_a_warm_up_names_the_errors_that_it_takes_as_normal(command):
    lines = ["INFO polled", "ERROR no space left on device"] * 50
    Path("app.log").write_text("\n".join(lines) + "\n")
    told = command("watch", "model", "app.log", "--once").err
    assert told.count("ERROR no space left on device") == 1
    assert "polled" not in told
