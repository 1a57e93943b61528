"""The memory's suites run from end to end on made-up data."""

import json
from pathlib import Path

from benchmarks.memory.talks import Question


def test_evidence_speed_and_losses_are_counted(tables):
    said = [f"I saw {count} geese." for count in range(30)] + ["My kayak is orange."]
    turns = [{"speaker": "Ana", "dia_id": f"D1:{at}", "text": text} for at, text in enumerate(said)]
    questions = [
        {"question": "What colour is the kayak?", "evidence": [evidence], "category": 1}
        for evidence in ("D1:30", "D1:30; D1:99")
    ] + [{"question": "How many geese, 29 or 28?", "evidence": ["D1:3"], "category": 5}]
    conversation = {"session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    Path("locomo10.json").write_text(json.dumps([{"conversation": conversation, "qa": questions}]))
    (evidence,) = tables("recall", ".", "--validation").values()
    assert {(row["questions"], row["recall at 10"]) for row in evidence} == {(2, 100)}
    ((speed,),) = tables("memory-speed", ".", "--size", 50).values()
    assert speed["s to the first recall"] > speed["s to import and open"] > 0
    ((losses,),) = tables("talk", ".", "--part", "losses", "--turns", 5).values()
    assert (losses["turns"], losses["lost"]) == (5, 0)


def test_a_reply_that_leads_with_the_old_answer_is_stale():
    question = Question("Where?", [], "York", "Leeds")
    replies = ("York, after Leeds", "Leeds, or York", "Hull")
    assert list(map(question.verdict, replies)) == ["right", "stale", "wrong"]
