"""A datatrove filter."""

import math
from collections.abc import Sequence
from typing import Any

from everlearn.core.errors import needing_extra
from everlearn.core.paths import PathLike
from everlearn.io.plain import given_texts
from everlearn.jobs.bounds import VERDICTS, Bounds
from everlearn.jobs.measures import REPETITION, Measures, default_score_field
from everlearn.jobs.scoring import SavedModel

with needing_extra("datatrove", "The datatrove filter"):
    from datatrove.pipeline.filters.base_filter import BaseFilter


class EverlearnFilter(BaseFilter):  # type: ignore[misc]
    """Keeps the documents whose scores lie within bounds, as `everlearn filter` does.

    Each document's score goes into its metadata. Models are loaded where the step first runs.

    Args:
        model: the path or URL of a saved model.
        min, max: inclusive bounds. With no bound, every document is scored and kept.
        minus: likewise a general model, to score by the difference from it.
        score_field: the score's name in the metadata: "bits_per_byte", "difference" or
            "confidence".
        threads: for each task. datatrove's workers usually fill the processors already.
        max_repetition: the most of a text that may repeat, from 0 to 1. The share goes into the
            metadata as "repetition".
        perplexity: also put the perplexity for each word there, as "perplexity".
        adapt: also count the text being scored, which only byte models can.
        keep: a label, or several, of a classifier. The score is then the confidence in them, and
            with no bound `min` is 0.5. The best label goes into the metadata as "prediction".
    """

    name = "everlearn"

    def __init__(
        self,
        model: PathLike,
        min: float | None = None,
        max: float | None = None,
        minus: PathLike | None = None,
        score_field: str | None = None,
        threads: int | None = 1,
        exclusion_writer: Any = None,
        batch_size: int = 256,
        *,
        max_repetition: float | None = None,
        perplexity: bool = False,
        adapt: bool = False,
        keep: str | int | Sequence[str | int] = (),
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        labels = tuple(map(str, [keep] if isinstance(keep, str | int) else keep))
        bounds = Bounds(min, max, max_repetition=max_repetition)
        self.bounds = bounds.for_keeping_labels() if labels else bounds
        own = SavedModel(model, threads, adapt, classifiers=True)
        self.score_field = score_field or default_score_field(minus is not None, own)
        general = None if minus is None else SavedModel(minus, threads, adapt)
        repetition = max_repetition is not None
        self._measures = Measures(own, general, self.score_field, perplexity, repetition, labels)

    def filter(self, doc: Any) -> bool | tuple[bool, str]:
        """True to keep a document, or else False and the reason."""
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Any]) -> list[bool | tuple[bool, str]]:
        """What `filter` gives for each document."""
        columns = self._measures.columns(given_texts([doc.text for doc in batch]))
        for field, values in columns.items():
            for doc, value in zip(batch, values.tolist(), strict=True):
                doc.metadata[field] = (
                    None if isinstance(value, float) and math.isnan(value) else value
                )
        verdicts = self.bounds.verdicts(columns[self.score_field], columns.get(REPETITION))
        return [(False, VERDICTS[verdict]) if verdict else True for verdict in verdicts.tolist()]
