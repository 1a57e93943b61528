from random import Random
from string import ascii_lowercase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.jobs.text_statistics import SHORTEST_REPEAT, repeated_shares, word_perplexities

SENTENCES = "The cat sat on the mat. ", "猫坐在垫子上。", "बिल्ली चटाई पर बैठी। ", "แมวนั่งบนเสื่อ", "a"


def test_a_sentence_said_fifty_times_is_near_one_in_any_script():
    assert repeated_shares([text.encode() * 50 for text in SENTENCES]) == pytest.approx(0.98)


def test_prose_is_near_zero_however_long(texts):
    assert repeated_shares([texts["prose"], texts["prose"][:1000], b""]).max() < 0.02


@pytest.mark.parametrize("first_letter", ["!", "一"])
def test_the_shortest_repeat_is_counted_in_characters(first_letter):
    letters = [chr(ord(first_letter) + number) for number in range(60)]
    for length, is_counted in ((SHORTEST_REPEAT - 1, False), (SHORTEST_REPEAT, True)):
        phrase = "".join(Random(0).sample(letters, length))
        gaps = (ascii_lowercase[:size] for size in range(20))
        shares = repeated_shares([f"{phrase}{gap}{phrase}".encode() for gap in gaps])
        assert (np.count_nonzero(shares) > 10) if is_counted else not shares.any()


@given(st.lists(st.builds(bytes.__mul__, st.binary(max_size=60), st.integers(0, 9))))
def test_each_text_is_measured_on_its_own(texts):
    shares = repeated_shares(texts).tolist()
    assert shares == [repeated_shares([text])[0] for text in texts]
    assert all(0 <= share < 1 for share in shares)


def test_megabytes_that_are_not_utf8_are_measured():
    assert repeated_shares([b"\x80" * 5_000_000])[0] > 0.99


@given(st.lists(st.text(" \t\nab猫", max_size=20).map(str.encode)))
def test_perplexity_counts_words_and_line_ends(texts):
    lines = [[line.split() for line in text.split(b"\n")] for text in texts]
    tokens = [max(1, sum(len(words) + 1 for words in each if words)) for each in lines]
    wanted = [2 ** (len(text) / count) for text, count in zip(texts, tokens, strict=True)]
    assert word_perplexities(texts, np.ones(len(texts))) == pytest.approx(wanted)


def test_perplexity_is_finite_for_a_text_with_no_space():
    assert np.isfinite(word_perplexities([b"x" * 100_000], np.array([8.0]))).all()


@pytest.mark.parametrize("filler", ["-", " ", "=-", "═", "😀"])
def test_padding_and_rules_are_repetition(filler):
    padded = (filler * 24).join(["cheap", "pills", "casino", "bonus"]).encode()
    rule, indented = (filler * 40).encode(), b"        return total + 1"
    assert (repeated_shares([padded, rule]) > 0.6).all()
    assert repeated_shares([indented]) == 0
