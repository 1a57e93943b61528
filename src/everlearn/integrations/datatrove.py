"""A datatrove filter."""

from typing import Any

from everlearn.core.errors import needing_extra
from everlearn.core.paths import PathLike, as_path
from everlearn.jobs.bounds import Bounds
from everlearn.jobs.filtering import default_score_field, filter_scores
from everlearn.jobs.scoring import SavedModel

with needing_extra("datatrove", "The datatrove filter"):
    from datatrove.pipeline.filters.base_filter import BaseFilter


class EverlearnFilter(BaseFilter):  # type: ignore[misc]
    """Keeps the documents whose scores lie within bounds, as `everlearn filter` does.

    Each document's score goes into its metadata. Models are loaded where the step first runs.

    Args:
        model: the path of a saved model.
        min, max: inclusive bounds. With neither, every document is scored and kept.
        minus: the path of a general model, to score by the difference from it.
        score_field: the score's name in the metadata: "bits_per_byte", or "difference".
        threads: for each task. datatrove's workers usually fill the processors already.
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
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        self.bounds = Bounds(min, max)
        self.score_field = score_field or default_score_field(minus is not None)
        paths = [model] if minus is None else [model, minus]
        self._models = [SavedModel(as_path(path), threads) for path in paths]

    def filter(self, doc: Any) -> bool | tuple[bool, str]:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Any]) -> list[bool | tuple[bool, str]]:
        models = [saved.loaded for saved in self._models]
        scores = filter_scores([doc.text for doc in batch], *models)
        results: list[bool | tuple[bool, str]] = []
        for doc, score, kept in zip(batch, scores.tolist(), self.bounds.keeps(scores), strict=True):
            doc.metadata[self.score_field] = score if doc.text else None
            too_low = self.bounds.min is not None and score < self.bounds.min
            reason = "empty" if not doc.text else "below_min" if too_low else "above_max"
            results.append(True if kept else (False, reason))
        return results
