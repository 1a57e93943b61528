import pytest

from everlearn import EverlearnError, Memory


def test_a_correction_is_told_straight_after_what_it_corrects(memory):
    memory.remember("My train is at 8:15.", time="2024-05-01T12:00")
    memory.remember("My train has been moved to 9:40.", time="2024-05-03T12:00")
    assert memory.briefing("When is my train?").splitlines()[1:] == [
        '- (2024-05-01, then 2024-05-03) At first they said: "My train is at 8:15."'
        ' That has changed. They corrected it: "My train has been moved to 9:40."'
    ]


def test_an_addition_is_not_called_a_correction(memory):
    turns = ["My son is called Leo.", "My other son is called Max."]
    memory.remember_many(turns)
    briefing = memory.briefing("What is my son called?")
    assert all(turn in briefing for turn in turns)
    assert "changed" not in briefing


def test_a_reranker_lifts_the_answer_over_talk_about_it(memory, folder):
    fact, query = "My canoe is called Otter.", "Tell me about my canoe"
    memory.remember_many([fact, "I could tell you all about my canoe", "So, about my canoe"])
    assert memory.recall(query)[0].text != fact

    class Knowing:
        def logits(self, _, texts):
            return [10.0 if text == fact else -20.0 for text in texts]

    with Memory(folder, reranker=Knowing()) as reranking:
        found = reranking.recall(query)
    assert (found[0].text, len(found)) == (fact, 3)


def test_a_reranker_that_cannot_be_loaded_is_named(folder, tmp_path):
    pytest.importorskip("sentence_transformers")
    (tmp_path / "empty").mkdir()
    with (
        Memory(folder, reranker=str(tmp_path / "empty")) as memory,
        pytest.raises(EverlearnError, match="cannot load the reranker"),
    ):
        memory.load()


def test_a_turn_is_told_as_an_update_only_of_what_it_is_closest_to(memory):
    turns = ["I'm vegetarian.", "I'm allergic to penicillin.", "I've started eating fish again."]
    memory.remember_many({"text": x, "time": 1e9 + 1e5 * at} for at, x in enumerate(turns))
    (line,) = (x for x in memory.briefing("What am I allergic to?").splitlines() if turns[1] in x)
    assert "changed" not in line


def test_someone_elses_news_does_not_replace_a_reworded_correction(memory):
    turns = ["I live in Tartu.", "We relocated to Riga.", "My brother moved to Faro."]
    memory.remember_many({"text": x, "time": 1e9 + 1e5 * at} for at, x in enumerate(turns))
    (line,) = (x for x in memory.briefing("Where do I live?").splitlines() if "changed" in x)
    assert [turn in line for turn in turns] == [True, True, False]


def test_chatter_is_left_out_unless_it_answers_a_question(memory):
    memory.remember_many(["hey!", "haha", "ok thanks"])
    assert not memory.briefing("hello")
    asked = {"role": "assistant", "content": "Are you allergic to nuts?"}
    memory.import_chat([asked, {"role": "user", "content": "Yes"}])
    assert '"Yes"' in memory.briefing("Am I allergic to nuts?")
