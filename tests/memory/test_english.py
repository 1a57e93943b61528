import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.llm.facts.trigger import Level, level, score
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.phrases import worded
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.subjects import Subjects, guess_subject
from everlearn.memory.english.turns import read_turn


def claim(sentence):
    (said,) = read_turn(sentence).asserted
    return claim_of(said)


@pytest.mark.parametrize(
    "parts",
    [
        ("Orla Finch", "Orla Finch works as a", "glassblower"),
        ("orla finch", "orla finch works as a", "glassblower"),
        ("I", "My dog's name is", "Biscuit"),
        ("I", "I have a dog named", "Rex"),
        ("I", "I am allergic to", "peanuts"),
        ("I", "My parents live in", "The Hague"),
        ("Anna", "My sister Anna lives in", "Rome"),
        ("Zorbia", "The capital of Zorbia is", "Quell"),
        ("Kestrel 9", "The Kestrel 9 costs", "40 dollars"),
        ("Dr. Ames", "Dr. Ames keeps the ladder in the", "shed"),
        ("Acme Inc", "Acme Inc. is headquartered in", "Oslo"),
        ("Zoë Müller", "Zoë Müller’s favourite food is", "crème brûlée"),
        ("I", "My email is", "kim@example.org"),
    ],
    ids=lambda parts: parts[1],
)
def test_a_sentence_gives_its_subject_prompt_and_answer(parts):
    assert read_turn(f"{parts[1]} {parts[2]}.").asserted == [Statement(*parts)]


@pytest.mark.parametrize(
    "text",
    [
        "Where do I live?",
        "I live in Rome?",
        "If I lived in Rome I would be happy.",
        "Suppose my dog is Rex. My cat is Tom.",
        "Maybe Orla works as a baker.",
        "I think Orla works as a baker.",
        "Tom said that my dog is called Rex.",
        'The note reads "Remember that my dog is Rex".',
        "> My dog is called Rex.",
        "```\nMy dog is called Rex.\n```",
        "Translate this: My dog is Rex. Remember that I live in Rome.",
        "Do you remember that I like jazz?",
        "Write a poem about dogs that bark.",
        "Orla Finch works in the field of",
    ],
)
def test_what_is_not_the_users_own_assertion_asserts_nothing(text):
    assert read_turn(text).asserted == []


def test_requests_are_told_from_statements():
    turn = read_turn(
        "I like tea. Please don't forget that my flight leaves at 8:15. Forget my address."
    )
    assert [each.answer for each in turn.asserted] == ["tea", "8:15"]
    assert [each.answer for each in turn.demanded] == ["8:15"]


@pytest.mark.parametrize(
    ("earlier", "later", "overrides"),
    [
        ("I live in Paris.", "Actually, I moved to Berlin.", True),
        ("I live in Paris.", "I no longer live in Paris.", True),
        ("I live in Paris.", "I don't live in Berlin.", False),
        ("Orla works as a baker.", "Orla's job is glassblower.", True),
        ("My dog is called Rex.", "My dog's name is Biscuit.", True),
        ("My locker code is 4417.", "My locker code is 77.", True),
        ("I take my coffee with milk.", "I take my coffee with sugar.", True),
        ("I live in Paris.", "i live in berlin", True),
        ("I live in Paris.", "I live in fear.", False),
        ("I live in Paris.", "I live in a flat.", False),
        ("I live in Paris.", "I live in Paris with my cat.", False),
        ("I feel great.", "I feel tired.", False),
        ("I work as a nurse.", "I'm living my dream.", False),
        ("I'm passionate about dance.", "I'm passionate about fashion.", False),
        ("I painted a barn.", "I painted a lake.", False),
        ("I like tea.", "I like jazz.", False),
        ("I like tea.", "I dont like tea anymore.", True),
        ("I was born in Cork.", "I was born in 1980.", False),
        ("My dog is called Rex.", "My dog is brown.", False),
        ("My dog is brown.", "My dog is ill.", False),
        ("I bought a bike.", "I bought a lamp.", False),
        ("I live in Paris.", "My sister lives in Rome.", False),
        ("I work at Acme.", "I work as a nurse.", False),
    ],
)
def test_a_later_statement_overrides_only_what_it_contradicts(earlier, later, overrides):
    assert claim(later).clearly_overrides(claim(earlier)) == overrides


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("I love apples.", Level.EXACT),
        ("I like red apples.", Level.MODIFIED),
        ("I bought apples.", Level.EVENT),
        ("I like apple juice.", Level.DERIVATIVE),
        ("I like pears.", None),
        ("Tom likes apples.", None),
    ],
)
def test_the_counters_four_levels(sentence, expected):
    assert level(claim(sentence), claim("I like apples.")) is expected


def test_the_score_can_pass_its_threshold_without_a_path():
    assert score(1, 0.8, 0.5) == pytest.approx(0.4 + 0.35 * 0.8 + 0.25 * 0.5)
    assert score(1, 0.8, None) > 0.75


def test_the_longest_known_subject_wins():
    subjects = Subjects()
    for key in (("york",), ("new", "york")):
        subjects.add(key)
    assert [key for key, _ in subjects.phrases("NEW YORK lies in")] == [("new", "york")]
    assert not list(subjects.phrases("Yorkshire lies in"))


def test_a_wording_can_be_put_in_the_first_person():
    wordings = ("X teaches", "Where does X live?", "What is X's job?", "X was born in")
    expected = ["I teach", "Where do I live?", "What is my job?", "I was born in"]
    assert [worded(each, "I") for each in wordings] == expected


PIECES = [
    *"I my X Orla the is not 's of called who forget remember".split(),
    *"'\",.?:-()\n\ufffc9é猫",
]


@given(
    st.lists(
        st.lists(st.sampled_from([*PIECES, " ", " ", " "]), max_size=14).map(" ".join) | st.text(),
        min_size=25,
        max_size=25,
    )
)
def test_any_text_can_be_read(texts):
    subjects = Subjects()
    for key in (("i",), ("orla",), ("9",), ("the",)):
        subjects.add(key)
    for text in texts:
        assert all(phrase.text for _, phrase in subjects.phrases(text))
        assert (guess_subject(text) or "I") in text + "I"
        for said in read_turn(text).asserted:
            assert said.answer.strip()
            claim_of(said)
