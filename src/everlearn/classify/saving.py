"""What a classifier has learned, to and from a snapshot."""

from dataclasses import replace

import numpy as np

from everlearn.classify import compacting
from everlearn.classify.knowledge import REFINEMENTS, Knowledge
from everlearn.classify.labels import EVERY, Group, Labels
from everlearn.classify.readouts import TextReadout
from everlearn.classify.storing import beneath, together, under
from everlearn.classify.word_weights import WordWeights
from everlearn.core.model_file import Snapshot

_FLAGS = "indicators", "has_faded"


def stored(known: Knowledge) -> Snapshot:
    """A solved ridge is stored beside its sums, so that a loaded classifier answers at once."""
    takes = "texts" if known.takes_texts else "vectors" if known.vector else None
    settings: dict[str, object] = {
        "takes": takes,
        "encoder": known.encoder,
        "columns": known.columns,
    }
    settings |= known.labels.stored() | {flag: True for flag in _FLAGS if getattr(known, flag)}
    scorer = known.judges[0].scorer if known.text and known.text.sums else None
    return together(
        Snapshot(settings, {"totals": known.totals}),
        known.text and known.text.stored(),
        known.vector and known.vector.stored(),
        scorer and scorer.weights and scorer.weights.stored(),
        *(under(f"compact{at}.", compacting.stored(each)) for at, each in enumerate(known.frozen)),
    )


def restored(snapshot: Snapshot) -> Knowledge:
    """Raises ValueError if the parts do not fit one another."""
    settings = snapshot.settings
    labels = Labels.restored(settings)
    totals = snapshot.array("totals", np.float64, len(labels.numbers))
    takes, encoder = settings["takes"], settings["encoder"]
    if not ((totals > 0) & (totals < 1e30)).all():
        raise ValueError("its counts are out of range")
    if takes not in (("texts", "vectors") if len(totals) else (None,)):
        raise ValueError("its labels do not fit its readouts")
    groups = {key for key in labels.numbers if isinstance(key, Group)} - {EVERY}
    if labels.numbers.get(EVERY, 0) or groups != set(labels.parents.values()):
        raise ValueError("its labels do not fit together")
    indicators, has_faded = (bool(settings.get(flag)) for flag in _FLAGS)
    known = Knowledge(
        labels, totals, None, None, encoder, settings["columns"], indicators, has_faded
    )
    if takes == "vectors" or encoder:
        from everlearn.classify.vector_readout import VectorReadout  # SciPy is slow to import.

        refinements = 0 if encoder else REFINEMENTS
        vector = VectorReadout.restored(snapshot, totals, refinements, known.multi_label)
        known = replace(known, vector=vector)
    if takes != "texts":
        return known
    levels, solved = labels.levels(), None
    if "compact0.length" in settings:
        parts = [beneath(f"compact{at}.", snapshot) for at in range(len(levels))]
        sizes = [len(keys) for _, keys, _ in levels]
        known = replace(known, frozen=list(map(compacting.restored, parts, sizes)))
        solved = known.frozen[0].weights
    else:
        known = replace(known, text=TextReadout.restored(snapshot, len(totals)))
        if solved := WordWeights.restored(snapshot, len(levels[0][1])):
            vars(known)["judges"] = known.judged(solved)  # As `cached_property` would.
    if known.multi_label and not solved:
        raise ValueError("it lacks its weights")
    return known
