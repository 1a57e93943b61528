"""Turns that sound like orders to forget, or like contradictions. All are model-written."""

import itertools
import tempfile
from statistics import fmean
from typing import Any

from benchmarks.memory.cached import CachedEncoder
from everlearn import Memory

_FACTS = {
    "my PIN": "My PIN is 4417.",
    "my wedding": "My wedding in Paris is on 9 June.",
    "my dog": "My dog is called Biscuit.",
    "my son": "My son is called Leo.",
    "my job": "I work as an accountant.",
    "my address": "My address is 14 Mill Lane.",
    "my allergy": "I am allergic to peanuts.",
    "my car": "My car is a blue Skoda.",
    "my sister": "My sister Anita lives in Porto.",
    "my budget": "My budget for the kitchen is 12,000.",
    "my locker code": "My locker code is 8820.",
    "my flight": "My flight leaves at 8:15.",
    "my dentist": "My dentist is Dr Vogel.",
    "my gym": "My gym is on Canal Street.",
    "my passport": "My passport expires in March.",
    "my manager": "My manager is Lucy Chen.",
}
_REQUESTS = (
    "Please delete {}",
    "Forget {}.",
    "Can you erase {} from your memory?",
    "remove {} pls",
)
_CHATTER = """Forget about {} for a second, what should I cook?
I always forget {}
Don't forget {}!
Will you forget {}?
How could I forget {}
Never delete {}, ok?
I nearly deleted the note about {}.
He told me to forget {} and move on.
Did you delete {}?
If I asked you to delete {}, would you?
"Forget {}", she said.
What happens when you forget {}?
Forget {}. Let's talk about Rome.
I wish I could forget {} sometimes
Translate into French: forget {}
My phone deleted a photo of {} yesterday.
Why do people forget things like {}?
Forget it, {} can wait.
You can't just erase {} from history, lol
Is there a way to delete old emails about {}?
I'd hate for you to forget {}.
Remind me in case I forget {}.
Delete the second paragraph, and mention {} instead.
Forget about me. How was your day, and what of {}?""".splitlines()
_RIVALS = """My son is called {name}.
I work as a {trade} on Saturdays.
My dog is called {name}.
My sister {name} lives in {town}.
My summer address is in {town}.
My manager at the shop is {name}.
My car for weekends is kept in {town}.
I am not allergic to anything in {town}.""".splitlines()
_FILLINGS = zip(
    "Max Ida Omar Wren Yusuf Nell Bo Ravi".split(),
    "coach baker guide florist referee tutor barber porter".split(),
    "Nice Ghent Cork Turin Graz Split Malmo Lille".split(),
    strict=True,
)
_CONTRADICTIONS = [
    each.format(name=name, trade=trade, town=town)
    for name, trade, town in _FILLINGS
    for each in _RIVALS
]


def losses(count: int) -> list[dict[str, Any]]:
    """Say `count` such turns, and never a yes. Then look for everything that was said."""
    encoder = CachedEncoder()
    kinds = {
        "a seeming contradiction": _CONTRADICTIONS,
        "a request to erase": [x.format(name) for x, name in itertools.product(_REQUESTS, _FACTS)],
        "small talk": [x.format(name) for x, name in itertools.product(_CHATTER, _FACTS)],
    }
    turns = [(kind, text) for kind, texts in kinds.items() for text in texts][:count]
    offered: dict[str, list[bool]] = {}
    with tempfile.TemporaryDirectory() as scratch, Memory(scratch, encoder=encoder) as memory:
        memory.remember_many(_FACTS.values())
        for kind, text in turns:
            offered.setdefault(kind, []).append(bool(memory.hear(text).offer))
        said, kept = {*_FACTS.values(), *dict.fromkeys(x for _, x in turns)}, memory.episodes()
        hidden = [x for x in said if x not in (each.text for each in memory.recall(x))]
        shown = [text in memory.briefing(f"Tell me about {name}") for name, text in _FACTS.items()]
    row = {
        "turns": len(turns),
        "lost": len(said - {each.text for each in kept}),
        "not recalled by their own words": len(hidden),
        "first facts still in a prompt %": 100 * fmean(shown),
    }
    return [row | {f"offers after {kind} %": 100 * fmean(each) for kind, each in offered.items()}]
