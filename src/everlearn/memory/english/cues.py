"""Signs of what a turn is doing. They order, link and offer, and never hide or erase."""

import re

from everlearn.memory.passages import bare, clauses, sentences


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("'", "['\u2019]"), re.IGNORECASE)


_ASKS = _pattern(
    r"(?:(?:and|so|hey|ok|okay|please)\W+)?(?:what|where|who|whose|when|which|why|how"
    r"|is|are|was|were|do|does|did|can|could|should|would|will|have|has|am|\u00bf)"
)
_BARE_QUESTION = _pattern(r"(?:what|where|who|when|which|why|how)(?:'?s| is| are| do| does| did)\b")
_NEXT_QUESTION = _pattern(
    r"(?:,? and|,|;) (?:also )?(?=(?:what|where|who|when|which|how|can you)\b)"
)
_OWN = _pattern(r"\b(?:I|me|my|we|our)\b")
_YOU = _pattern(r"\byour?\b")
_REPAIRS = _pattern(
    r"^\W*(?:(?:oh|ah|um|hmm|ugh|ok)\W+)?(?:sorry|oops|whoops|no\b|nope|wait|actually|correction"
    r"|hang on|hold on|my (?:bad|mistake)|perd[o\u00f3]n|pardon|nein\b|non\b)|^\*\w|\bI meant?\b"
    r"|\b(?:make|scratch|scrap|change|strike|cancel) (?:that|it)\b"
    r"|\b(?:wrong|typo|misspoke)\b|second thoughts?|, not \w"
)
_POINTS_BACK = _pattern(
    r"^\W*(?:[\w']+\W+){0,3}?(?:he|she|they|it|him|her|them|his|its|their|hes|shes)\b"
    r"|^\W*(?:oh\W+)?(?:and|also|plus|add|that|those|both)\b|\b(?:to|of|for|with) (?:that|it)\b"
)
_CHANGES = _pattern(
    r"\b(?:now|nowadays|these days|any ?more|no longer|as of|from (?:here|next|today|tomorrow)"
    r"|instead|after all|actually|turns out|update|finally|ex|used to|new"
    r"|(?:mov|chang|switch|swapp|replac|relocat|transferr|reschedul|postpon|cancell?|clos|stopp|dropp"
    r"|ditch|push|shift|rais|lower|increas|reduc|doubl|halv|upgrad|renam|promot|resign|retir|migrat"
    r"|extend|trad|reassign|start|join)ed|left|quit|sold|became|(?:gave|given) up|broke up|split up"
    r"|fell through|(?:pulled|backed) out|(?:up|down|over) to|(?:gone|went) (?:up|down|back)"
    r"|(?:took|taken) over|got rid)\b"
)
_ADDS = _pattern(r"\b(?:also|as well|another|other|second)\b|\btoo\W*$")
_OWN_THING = _pattern(r"\W*(?:my|our) (\w+)")
_CHATTER = _pattern(
    r"(?:\W*(?:hi|hey|hello|there|bye|good (?:morning|evening|night)|thanks|thank you|please|oh"
    r"|ok|okay|yes|yeah|yep|sure|no|nope|wait|hm+|lol|(?:ha)+|wow|cool|nice|great)\b){1,6}\W*"
)
_TO_THE_MODEL = _pattern(
    r"\b(you|your)\b.{0,20}\b(said|say|told|tell me earlier|recommend|suggest|mention|advi[cs]e)"
)
_ERASE = _pattern(
    r"(?:^\W*(?:(?:ok|okay|oh|now|and|so|actually|hey|also|just|then)\W+)*|\b(?:please|pls|kindly"
    r"|you|you to|you'd)\W+(?:(?:can|could|should|must|please|just|also)\s+)*)"
    r"(?:forget|delete|erase|remove|wipe|clear|purge|discard|scrub|get rid of|stop remembering"
    r"|(?:don'?t|do not) (?:remember|keep|store|save)|olvida|borra|elimina|oublie|efface|supprime"
    r"|vergiss|l\u00f6sche?|dimentica|esque\u00e7a|esquece)\b[\s:,]*(?P<what>.*)"
)
_AROUND_THE_OBJECT = _pattern(
    r"^(?:(?:all|everything|anything|whatever|what|the (?:fact|memory|note|bit|part)s?)"
    r"(?: (?:that )?(?:I|you)(?:'ve| have)? \w+(?: you)?)? (?:about|of|on|that) |that |about )"
    r"|\W*\b(?:from (?:your |the )?(?:memory|memories|records|notes)|please|thanks|for me)\b|\W+$"
)
_YES = _pattern(
    r"\W*(?:yes|yeah|yep|yup|y|s[i\u00ed]|sim|oui|ja)"
    r"(?:\W+(?:yes|please|thanks|thank you|do|go ahead|I'?m sure|I am sure|confirm(?:ed)?"
    r"|forget|delete|erase|remove|it|that|them|those|all|of))*[\s.!]*"
)


def only_asks(text: str) -> bool:
    """Whether a turn is one question, with no statement before it."""
    text = text.strip()
    is_question = _BARE_QUESTION.match(text) or (text.endswith("?") and _ASKS.match(text))
    return bool(is_question) and not re.search(r"[.!?]\s", text)


def own_questions(text: str) -> list[str]:
    """The parts of a turn that ask something about the user, if it has other parts too."""
    parts = [
        part for start, stop in sentences(text) for part in _NEXT_QUESTION.split(text[start:stop])
    ]
    asking = [part for part in parts if ("?" in part or only_asks(part)) and _OWN.search(part)]
    return asking if len(parts) > 1 else []


def addresses(text: str) -> bool:
    """Whether a turn speaks to its reader, and says nothing of its writer."""
    return bool(_YOU.search(text) or "?" in text) and not _OWN.search(text)


def repairs(text: str) -> bool:
    """Whether a turn may amend what was just said, as "Sorry, I meant the 14th" does."""
    return bool(_REPAIRS.search(text))


def points_back(text: str) -> bool:
    """Whether a turn may lean on an earlier one, as "She's a vet" does."""
    return bool(_POINTS_BACK.search(text))


def revises(text: str) -> bool:
    """Whether a turn may report a change, and not an addition."""
    return bool(_CHANGES.search(text) or repairs(text)) and not adds(text)


def adds(text: str) -> bool:
    """Whether a turn presents what it says as one more, as "I have a cat too" does."""
    return bool(_ADDS.search(text))


def topic(text: str) -> str:
    """Whose or what a turn is, if it opens with that: "brother" for "My brother moved"."""
    return found[1] if (found := _OWN_THING.match(text)) else ""


def is_chatter(text: str) -> bool:
    """Whether a turn is nothing but a greeting, thanks or an exclamation."""
    return bool(_CHATTER.fullmatch(text))


def asks_for_replies(query: str) -> bool:
    """Whether a query is about what the model itself said."""
    return bool(_TO_THE_MODEL.search(query))


def erasure_requests(text: str) -> list[str]:
    """What a turn may be asking to have forgotten: "my PIN" for "Please delete my PIN"."""
    found = []
    for start, stop in sentences(text):
        if request := _ERASE.search(text[start:stop]):
            parts = [request["what"][low:high] for low, high in clauses(request["what"])]
            # What follows is another thing to forget if it starts as in "and my address".
            parts[1:] = [part for part in map(bare, parts[1:]) if part.startswith("my ")]
            found += [_AROUND_THE_OBJECT.sub("", part) or part.strip() for part in parts]
    return list(filter(None, found))


def is_erasure_request(sentence: str) -> bool:
    """Whether a sentence may ask for something to be forgotten."""
    return bool(_ERASE.search(sentence))


def tells_something(text: str) -> bool:
    """Whether a turn is more than a question or a request to forget."""
    if only_asks(text):
        return False
    parts = (text[start:stop] for start, stop in clauses(text)) if _ERASE.search(text) else [""]
    return not all(map(is_erasure_request, parts))


def says_yes(text: str) -> bool:
    """Whether a whole turn is a plain yes. "Yes, but keep the date" is not."""
    return bool(_YES.fullmatch(text))
