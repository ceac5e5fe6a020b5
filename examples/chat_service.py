"""A chat service for many users, on any number of workers and hosts.

    pip install fastapi uvicorn
    STRANDS_POND_URL=chats.db uvicorn examples.chat_service:app --workers 3

It keeps its sessions in `$STRANDS_POND_URL`, and needs no key: its model is scripted. Put your own in `new_model`.
"""

import asyncio
import os
import tempfile
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from starlette.background import BackgroundTask
from strands import Agent, ToolContext, tool

from strands_pond import (
    ConflictError,
    ErasedError,
    Hit,
    InvalidInputError,
    Message,
    NotFoundError,
    Pond,
    PondError,
    PondSessionManager,
    Session,
)
from strands_pond.testing import Call, ScriptedModel

LEASE_SECONDS = float(os.environ.get("CHAT_LEASE_SECONDS", "30"))
STATUSES = {ConflictError: 409, ErasedError: 410, NotFoundError: 404, InvalidInputError: 422}


@tool(context=True)
async def refund(order: str, tool_context: ToolContext) -> str:
    """Refund an order, once a person has approved it."""
    if tool_context.interrupt("approval", reason={"order": order}) != "yes":
        return "Declined."
    await asyncio.sleep(0.5)
    print(f"refunded {order}", flush=True)
    return "Refunded."


@tool
async def wait(seconds: float) -> str:
    """Stand for slow work."""
    print("waiting", os.getpid(), flush=True)
    await asyncio.sleep(seconds)
    return "Done."


def new_model():
    def reply(messages):
        last = messages[-1]["content"][-1]
        match last.get("text", "").split():
            case ["refund", order]:
                return Call("refund", {"order": order})
            case ["wait", seconds]:
                return Call("wait", {"seconds": float(seconds)})
        return f"You said: {last['text']}" if "text" in last else last["toolResult"]["content"][0]["text"]

    return ScriptedModel(reply, reply, record=False)


@asynccontextmanager
async def lifespan(app: FastAPI):
    with Pond() as app.state.pond:
        yield


app = FastAPI(lifespan=lifespan)


def users_pond(request: Request, x_user: Annotated[str, Header()]) -> Pond:
    """Take the user from your own authentication instead. Nothing done with this handle reaches another's chats."""
    return request.app.state.pond.project(x_user)


Mine = Annotated[Pond, Depends(users_pond)]
Field = Annotated[str, Body(embed=True)]


@app.exception_handler(PondError)
def explain(_: Request, error: PondError) -> JSONResponse:
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"error": type(error).__name__}, status)


async def run_turn(pond: Pond, chat: str, prompt: Any) -> dict:
    def new_agent() -> Agent:
        manager = PondSessionManager(chat, pond, lease=LEASE_SECONDS)
        return Agent(new_model(), tools=[refund, wait], session_manager=manager, callback_handler=None)

    # Strands restores an agent synchronously.
    result = await (await run_in_threadpool(new_agent)).invoke_async(prompt)
    return {"reply": str(result).strip(), "waiting": bool(result.interrupts)}


@app.post("/chats/{chat}/messages")
async def say(pond: Mine, chat: str, text: Field) -> dict:
    return await run_turn(pond, chat, text)


@app.put("/chats/{chat}/messages/{message}")
async def edit_and_regenerate(pond: Mine, chat: str, message: str, text: Field) -> dict:
    await run_in_threadpool(pond.rewind, chat, message)
    return await run_turn(pond, chat, text)


@app.get("/inbox")
def inbox(pond: Mine) -> list[Session]:
    return pond.sessions(waiting=True)


@app.post("/chats/{chat}/approvals")
async def approve(pond: Mine, chat: str, interrupt: Field, answer: Field) -> dict:
    return await run_turn(pond, chat, [{"interruptResponse": {"interruptId": interrupt, "response": answer}}])


@app.get("/chats")
def chats(pond: Mine, updated_at: datetime | None = None, id: str = "") -> list[Session]:
    """For the next page, pass the last chat's `updated_at` and `id`."""
    return pond.sessions(limit=30, before=updated_at and (updated_at, id))


@app.patch("/chats/{chat}")
def update(pond: Mine, chat: str, title: Annotated[str | None, Body()] = None, metadata: dict | None = None) -> Session:
    return pond.update(chat, title, metadata, merge=True)


@app.get("/chats/{chat}/messages")
def history(pond: Mine, chat: str, before: str | None = None) -> list[Message]:
    return pond.history(chat, limit=50, before=before)


@app.put("/chats/{chat}/messages/{message}/rating")
def rate(pond: Mine, chat: str, message: str, rating: Annotated[int, Body(embed=True)]) -> Message:
    return pond.annotate(chat, message, rating=rating)


@app.get("/search")
def search(pond: Mine, q: str) -> list[Hit]:
    return pond.search(q)


@app.get("/usage")
def usage(pond: Mine) -> list[dict]:
    return pond.usage(by=["day", "model"])


@app.get("/export.{suffix}")
def export(pond: Mine, suffix: Literal["zip", "md", "html", "jsonl"], chat: str | None = None) -> FileResponse:
    folder = tempfile.TemporaryDirectory()
    path = pond.export(Path(folder.name, f"export.{suffix}"), chat)
    return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))


@app.delete("/account")
def delete_account(pond: Mine) -> dict:
    return {"erased": len(pond.erase_all().sessions)}
