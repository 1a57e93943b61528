import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from words import reference

from everlearn.words.pieces import pieces
from everlearn.words.tokens import LONGEST, split

PARTS = [
    *(text.encode() for text in ["a", "Word", "7", " ", "  ", "\n", ".", "é", "я", "क", "।", "語"]),
    *(text.encode() for text in ["ก", "😀", "\t", "x" * 70, " " * 70, "ж" * 40, "9" * 70]),
    *(b"\xff", b"\x80", b"\xe8\xaa", b"\xc3", b"\0"),
]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("The cat's 9 lives.", ["The", " cat", "'", "s", " 9", " lives", "."]),
        ("我爱北京。", ["我", "爱", "北", "京", "。"]),
        ("すしを食べる", ["す", "し", "を", "食", "べ", "る"]),
        ("ภาษาไทย", list("ภาษาไทย")),
        ("यह किताब है।", ["यह", " किताब", " है", "।"]),
        ("Tiếng Việt — naïve", ["Tiếng", " Việt", " —", " naïve"]),
        ("if x_1:\n    f(2.50)", [*"if| x|_|1|:|\n   | f|(|2|.|50|)".split("|")]),
    ],
)
def test_tokens_are_words_or_characters(text, tokens):
    assert [token.decode() for token in split(text.encode())] == tokens


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PARTS), max_size=40), st.sampled_from([0, 4000, 4090]))
def test_tokens_match_the_reference_also_across_blocks(parts, offset):
    text = b"." * offset + b"".join(parts)
    assert split(text) == reference.split(text)


def test_a_megabyte_with_no_space_is_cut_into_whole_characters():
    text = ("aж" * 350_000).encode()
    tokens = split(text)
    assert "".join(token.decode() for token in tokens).encode() == text
    assert max(map(len, tokens)) <= LONGEST


@pytest.mark.parametrize("seed", range(12))
def test_pieces_have_the_tokens_of_the_whole(seed):
    rng = random.Random(seed)
    repeats = [1, 1, 1, 2, 30] if seed % 2 else [1, 200]
    text = b"".join(rng.choice(PARTS) * rng.choice(repeats) for _ in range(600))
    found = list(pieces([text], 3, 4096))
    assert len(found) > 5
    assert [token for piece in found for token in split(piece.text)[piece.lead :]] == split(text)
    assert b"".join(piece.new_text for piece in found) == text
    blocks = [text[start : start + 777] for start in range(0, len(text), 777)]
    assert list(pieces(blocks, 3, 4096)) == found
