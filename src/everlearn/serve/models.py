"""A classifier or a text model over HTTP: `predict` or `score`, and `learn`, in batches."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from everlearn.core.contracts import LearnsDomains, LearnsExamples, LearnsText, TextModel
from everlearn.jobs.models import class_of, lacking, text_class_of
from everlearn.serve.access import Access
from everlearn.serve.base import base_app
from everlearn.serve.door import Limits
from everlearn.serve.errors import RefusalError, parse
from everlearn.serve.model_store import ModelStore

if TYPE_CHECKING:
    from everlearn.classify.model import BaseClassifier

MOST_TEXTS = 10_000
MOST_RANKED = 1_000_000
"""Labels in one answer, which would otherwise be the texts times the model's labels."""
_FEW_PASS = 0.1
"""A threshold from which an answer is short anyway."""


class _Texts(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    texts: Annotated[list[str], Field(min_length=1, max_length=MOST_TEXTS)]


class _Question(_Texts):
    top: Annotated[int, Field(ge=1)] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None


class _Examples(_Texts):
    labels: list[Any]
    weights: list[float] | None = None


Body = TypeVar("Body", bound=_Texts)


def create_app(path: Path, access: Access | None = None, limits: Limits | None = None) -> FastAPI:
    """Opens the model, and compiles what it needs, before the first request."""
    app, model_class = base_app(access, limits), class_of(path)
    store: ModelStore[Any] = ModelStore(path, model_class)
    if issubclass(model_class, LearnsExamples):
        _classifier_routes(app, store)
    else:
        _text_routes(app, store, path, text_class_of(path))

    @app.get("/v1/model")
    def describe() -> dict[str, object]:
        model = store.current()
        return {"kind": model.kind} | {fact.name: fact.value for fact in model.describe()}

    return app


def _classifier_routes(app: FastAPI, store: "ModelStore[BaseClassifier]") -> None:
    def predict(asked: _Question) -> object:
        model = store.current()
        top, threshold = model.usual_limits(asked.top, asked.threshold)
        labels = len(model.classes_)
        if len(asked.texts) * min(top or labels, labels) > MOST_RANKED and threshold < _FEW_PASS:
            message = f"an answer holds at most {MOST_RANKED:,} labels; lower top"
            raise RefusalError(400, message, "invalid_value", "top")
        predictions = []
        for ranked in model.rank(asked.texts, top, threshold):
            label, confidence = ranked[0] if ranked else (None, None)
            labelled = [{"label": name, "confidence": value} for name, value in ranked]
            predictions.append({"label": label, "confidence": confidence, "labels": labelled})
        return {"predictions": predictions}

    def learn(asked: _Examples) -> object:
        if not store.current().multi_label and any(isinstance(each, list) for each in asked.labels):
            message = "this classifier takes one label for each text, and not a list"
            raise RefusalError(400, message, "invalid_value", "labels")
        if any(isinstance(label, str) and not label.strip() for label in _flat(asked.labels)):
            raise RefusalError(400, "a label cannot be empty", "invalid_value", "labels")
        store.change(
            lambda model: model.partial_fit(asked.texts, asked.labels, None, asked.weights)
        )
        return {"learned": len(asked.texts)}

    store.current().rank(["Load the kernels."])
    _route(app, "/v1/predict", _Question, predict)
    _route(app, "/v1/learn", _Examples, learn)


def _text_routes(
    app: FastAPI, store: ModelStore[TextModel], path: Path, model_class: type[TextModel]
) -> None:
    def score(asked: _Texts) -> object:
        return {"scores": store.current().score_many(asked.texts).tolist()}

    def learn(asked: _Texts) -> object:
        # A model that trains for steps would hold up every request for minutes.
        if not isinstance(model := store.current(), LearnsText) or isinstance(model, LearnsDomains):
            raise lacking(path.name, model_class, "learn while it is served")
        text = "\n".join([*asked.texts, ""])  # As a file of these records would be read.
        store.change(lambda model: cast(LearnsText, model).learn(text))
        return {"learned": len(asked.texts)}

    store.current().score_many(["Load the kernels."])
    _route(app, "/v1/score", _Texts, score)
    _route(app, "/v1/learn", _Texts, learn)


def _route(app: FastAPI, path: str, kind: type[Body], answer: Callable[[Body], object]) -> None:
    @app.post(path)
    async def endpoint(request: Request) -> Response:
        body = await request.body()
        content = await asyncio.to_thread(lambda: orjson.dumps(answer(parse(kind, body))))
        return Response(content, media_type="application/json")


def _flat(labels: list[Any]) -> list[object]:
    return [label for each in labels for label in (each if isinstance(each, list) else [each])]
