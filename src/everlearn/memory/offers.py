"""Offers to erase. A turn can only raise one, and only a yes in the next turn carries it out."""

import time
from dataclasses import dataclass

import orjson

from everlearn.memory.describing import Describer
from everlearn.memory.english.cues import erasure_requests, is_erasure_request
from everlearn.memory.erasing import Eraser, Forgotten, Plan, claims_in
from everlearn.memory.passages import LONGEST_WHOLE, sentences

NOTICE = "\n\n[Memory] "
"""Starts what the memory adds to a reply."""

_LIFETIME = 3600.0
_MOST_REQUESTS, _LISTED, _LISTED_CHARACTERS = 5, 10, 200


@dataclass
class Offers:
    """One user's offer in one scope. Every method needs a writing transaction on the user."""

    eraser: Eraser
    user: str
    scope: str | None

    def make(self, text: str, digest: bytes, episode: int | None) -> Forgotten | None:
        """What would go if a turn is a request to forget. That waits for `take`."""
        if len(text) > LONGEST_WHOLE:  # It is pasted, and an order in it is not the user's.
            return None
        own = [] if episode is None else [episode]
        describer, plan = Describer(self.eraser, self.user, self.scope, own), Plan()
        for description in erasure_requests(text)[:_MOST_REQUESTS]:
            plan.add(describer.likely_plan(description))
        if not plan:
            return None
        if episode is not None:  # The request names what is to go.
            plan.cuts.pop(episode, None)
            requests = (span for span in sentences(text) if is_erasure_request(text[slice(*span)]))
            plan.cut(episode, requests)
        cuts = [(id, self._digest(id), sorted(spans)) for id, spans in plan.cuts.items()]
        saved = orjson.dumps([plan.everything, [] if plan.everything else sorted(plan.whole), cuts])
        self.eraser.keeper.database.run(
            "INSERT INTO offers VALUES (?, ?, ?, ?, ?)",
            *(self.user, self.scope, digest, time.time(), saved),
        )
        return self.eraser.preview(self.user, plan)

    def take(self, after: bytes | None) -> Plan | None:
        """Close the open offer and return it, if it was raised by the turn with digest `after`."""
        keeper = self.eraser.keeper
        rows = keeper.database.run(
            "DELETE FROM offers WHERE user = ? AND scope IS ? RETURNING request, time, plan",
            *(self.user, self.scope),
        ).fetchall()
        if not rows or after not in (None, rows[0][0]) or time.time() - rows[0][1] > _LIFETIME:
            return None
        everything, whole, cuts = orjson.loads(rows[0][2])
        if everything:
            return self.eraser.plan_for_user(self.user)
        plan = Plan(set(whole), claims=set(keeper.stated.claims(whole)))
        for id, digest, spans in cuts:
            if digest == self._digest(id):  # Its text has not changed since.
                plan.cut(id, map(tuple, spans))
        for each in self.eraser.preview(self.user, plan).erased:
            if each.role in ("user", "fact"):
                plan.claims.update(claims_in(each.text))
        return plan

    def _digest(self, id: int) -> str | None:
        return self.eraser.keeper.database.value(
            "SELECT hex(digest) FROM episodes WHERE id = ?", id
        )


def offer_notice(offer: Forgotten, request: int | None) -> str:
    """What to tell the user of an offer. The turn that asked is not listed."""
    said = [each for each in offer.erased if each.role != "assistant" and each.id != request]
    texts = list(dict.fromkeys(" ".join(each.text.split()) for each in said))
    lines = [
        f'- "{text}"' if len(text) <= _LISTED_CHARACTERS else f'- "{text[:_LISTED_CHARACTERS]}..."'
        for text in texts[:_LISTED]
    ]
    if len(texts) > _LISTED:
        lines.append(f"- and {len(texts) - _LISTED:,} more")
    if any(each.role == "assistant" for each in offer.erased):
        lines.append("- my replies that drew on this")
    return "\n".join([f'{NOTICE}Nothing has been erased. Reply "yes" to erase for good:', *lines])
