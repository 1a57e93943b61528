"""`Memory` over HTTP. A field that an endpoint does not know is refused, never dropped."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator, ConfigDict, Field

from everlearn.memory import Episode, Forgotten, Memory
from everlearn.serve.errors import RefusalError, json_body, parse
from everlearn.serve.protocol import Json, Writer, records
from everlearn.serve.sending import json_response
from everlearn.serve.summaries import writing_with
from everlearn.serve.users import Addressed, Scoped, required_user

router = APIRouter(prefix="/v1")

_EXPORTED_AT_ONCE = 1000


def _decoded(value: object) -> object:
    return orjson.loads(value) if isinstance(value, str) else value


_Time = Annotated[float | str | None, Field(union_mode="left_to_right")]
_Object = Annotated[Json | None, BeforeValidator(_decoded)]
"""A URL carries an object as JSON text."""


class _Plain(Addressed):
    model_config = ConfigDict(extra="forbid")


class _InScope(_Plain, Scoped):
    pass


class _Filtered(_InScope):
    where: _Object = None
    since: _Time = None
    until: _Time = None

    @property
    def filters(self) -> Json:
        return self.model_dump(include={"scope", "where", "since", "until"}, exclude_none=True)


class _Search(_Filtered):
    query: str | None = None
    limit: int = Field(50, ge=1, le=1000)
    before: int | None = None


class _Briefing(_InScope):
    query: str
    where: _Object = None


class _Change(_InScope):
    text: str | None = None
    metadata: _Object = None
    time: _Time = None


class _New(_Change):
    speaker: str | None = None
    role: str | None = None
    items: list[str | Json] | None = None
    messages: list[Json] | None = None


class _Erasure(_Plain):
    dry_run: bool = False


class _Forget(_Erasure, _Filtered):
    text: str | None = None


class _Fact(_Plain):
    text: str
    answer: str | None = None
    subject: str | None = None


class _Summaries(_Plain):
    model: str = ""


Form = TypeVar("Form", bound=_Plain)


async def _read(request: Request, form: type[Form], *names: str) -> tuple[Form, str, Memory]:
    """The fields of the URL and of the body, the user whom they name, and the memory."""
    given = [*request.query_params.multi_items()]
    if await request.body():
        given += (await json_body(request)).items()
    fields: Json = {}
    for name, value in given:
        # Two users are refused below, with the status that a wrong user gets.
        if fields.get(name, value) != value and name not in ("user", "user_id"):
            raise RefusalError(400, f"{name:.60} is given twice", "invalid_value", name)
        fields[name] = value
    asked = parse(form, fields)
    return asked, required_user(request, *asked.names, *names), request.app.state.writer.memory


def _find(memory: Memory, user: str, asked: _Search) -> tuple[list[Episode], Json]:
    """One page of memories, with how many pass the filters and where the next page starts."""
    paging: Json = {"total": memory.count(user, **asked.filters), "next": None}
    if asked.query:
        if asked.before is not None:
            raise RefusalError(400, "a query has no pages; raise its limit", param="before")
        return list(memory.recall(asked.query, asked.limit, user, **asked.filters)), paging
    found = memory.episodes(user, asked.limit + 1, before=asked.before, **asked.filters)
    if len(found) > asked.limit:
        paging["next"] = found[asked.limit - 1].id
    return found[: asked.limit], paging


@router.post("/memories/search")
async def search(request: Request) -> Response:
    """The memories that a query calls to mind, or else the latest."""
    asked, user, memory = await _read(request, _Search)
    found, paging = await run_in_threadpool(_find, memory, user, asked)
    return json_response({"memories": found} | paging)


@router.get("/memories")
async def listed(request: Request) -> Response:
    """As `search`, with taught facts apart from the rest."""
    asked, user, memory = await _read(request, _Search)
    writer: Writer = request.app.state.writer

    def find() -> Json:
        found, paging = _find(memory, user, asked)
        facts: list[Any] = [each for each in found if each.role == "fact"]
        if not writer.is_upstream and not asked.filters and asked.before is None:
            # The assistant knows a fact's prompt and answer, and which one a query asks for.
            assistant, query = writer.assistant(), asked.query
            facts = assistant.related_facts(query, user) if query else assistant.facts(user)[::-1]
        episodes = [each for each in found if each.role != "fact"]
        return {"facts": records(facts[: asked.limit]), "episodes": episodes} | paging

    return json_response(await run_in_threadpool(find))


@router.post("/memories")
async def remember(request: Request) -> Response:
    """Keep one `text`, a batch of `items`, or a conversation's `messages`."""
    new, user, memory = await _read(request, _New)
    if [new.text, new.items, new.messages].count(None) != 2:
        raise RefusalError(400, "give one of text, items and messages", "invalid_value", "text")
    shared = user, new.scope, new.metadata
    own = new.model_dump(include={"time", "speaker", "role"}, exclude_none=True)
    if new.text is not None:
        return json_response(await run_in_threadpool(memory.remember, new.text, *shared, **own))
    if new.items is not None:
        items = [own | (each if isinstance(each, dict) else {"text": each}) for each in new.items]
        kept = await run_in_threadpool(memory.remember_many, items, *shared)
    else:
        if "speaker" in own:
            own["name"] = own.pop("speaker")
        messages = [own | each for each in new.messages or ()]
        kept = await run_in_threadpool(memory.import_chat, messages, *shared)
    return json_response({"memories": kept})


@router.get("/memories/{id}")
async def get(request: Request, id: int) -> Response:
    """One memory."""
    _, user, memory = await _read(request, _Plain)
    return json_response(await run_in_threadpool(memory.get, id, user))


@router.patch("/memories/{id}")
async def update(request: Request, id: int) -> Response:
    """Change the fields that are given. The id stays."""
    change, user, memory = await _read(request, _Change)
    given = change.model_dump(include={"text", "scope", "metadata", "time"}, exclude_unset=True)
    return json_response(await run_in_threadpool(memory.update, id, user=user, **given))


async def _erased(
    asked: _Erasure, forget: Callable[..., Forgotten], *given: object, **named: object
) -> Response:
    """What went. The answer says whether it was a dry run, as the two look alike."""
    gone = await run_in_threadpool(forget, *given, **named, dry_run=asked.dry_run)
    return json_response(vars(gone) | {"dry_run": asked.dry_run})


@router.delete("/memories/{id}")
async def forget(request: Request, id: int) -> Response:
    """Erase a memory and whatever repeats it, and say what went."""
    asked, user, memory = await _read(request, _Erasure)
    return await _erased(asked, memory.forget, id, user)


@router.post("/forget")
async def forget_matching(request: Request) -> Response:
    """Erase what a `text` describes, or all that passes the filters."""
    asked, user, memory = await _read(request, _Forget)
    if asked.text is None:
        return await _erased(asked, memory.forget_where, user, **asked.filters)
    if asked.filters.keys() - {"scope"}:
        raise RefusalError(400, "text cannot be given with where, since or until", param="text")
    return await _erased(asked, memory.forget, asked.text, user, asked.scope)


@router.delete("/users/{name:path}")
async def forget_user(request: Request, name: str) -> Response:
    """Erase all that is kept of a user."""
    asked, user, memory = await _read(request, _Erasure, name)
    answer = await _erased(asked, memory.forget_user, user)
    if not asked.dry_run:
        request.app.state.conversations.drop(user)
    return answer


@router.get("/users")
def users(request: Request) -> Response:
    """The users who have memories. A user's own key sees only that user."""
    own = request.scope["caller"].user
    names = request.app.state.writer.memory.users()
    return json_response({"users": [each for each in names if own in (None, each)]})


@router.get("/scopes")
async def scopes(request: Request) -> Response:
    """The scopes that a user has memories in."""
    _, user, memory = await _read(request, _Plain)
    return json_response({"scopes": await run_in_threadpool(memory.scopes, user)})


@router.post("/briefing")
async def briefing(request: Request) -> Response:
    """What bears on a query, as text for the caller's own prompt. Nothing is kept."""
    asked, user, memory = await _read(request, _Briefing)
    text = await run_in_threadpool(memory.briefing, asked.query, user, asked.scope, asked.where)
    return json_response({"briefing": text})


@router.get("/export")
async def export(request: Request) -> Response:
    """A user's memories as JSON Lines, the oldest first."""
    asked, user, memory = await _read(request, _InScope)
    lines = (orjson.dumps(each) + b"\n" for each in memory.export(user, asked.scope))

    def batch() -> bytes:
        return b"".join(itertools.islice(lines, _EXPORTED_AT_ONCE))

    first = await run_in_threadpool(batch)  # So that a mistake still gets its status.
    batches: Iterator[bytes] = itertools.chain([first], iter(batch, b""))
    return StreamingResponse(batches, media_type="application/jsonl")


@router.post("/summaries")
async def summarise(request: Request) -> Response:
    """Have the model write dated facts from the turns that it has not yet read."""
    asked, user, memory = await _read(request, _Summaries)
    write = writing_with(request.app.state.writer, asked.model)
    return json_response({"memories": await run_in_threadpool(memory.summarise, write, user)})


@router.post("/facts")
async def teach(request: Request) -> Response:
    """Teach the folder's own model a fact."""
    new, user, _ = await _read(request, _Fact)
    assistant = await run_in_threadpool(request.app.state.writer.assistant)
    fact = await run_in_threadpool(assistant.teach, new.text, new.answer, new.subject, user)
    return json_response(records([fact])[0])


@router.get("/versions")
async def versions(request: Request) -> Response:
    """The versions of a user's adapter."""
    _, user, _ = await _read(request, _Plain)
    assistant = await run_in_threadpool(request.app.state.writer.assistant)
    found = await run_in_threadpool(assistant.versions, user)
    return json_response({"versions": [asdict(each) for each in found]})
