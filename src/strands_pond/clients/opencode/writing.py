"""Making messages that opencode 1 or opencode 2 can import."""

from ...log import clock, codec
from ...model import Message, Part
from ..shared.fields import Json, obj, objects, text, to_base64, to_url
from .entries import fields_of, id_of, version_of

PROVIDER, MODEL = "strands-pond", "resumed"
"""Every reply must name a model. This one is no model's name, so opencode takes the reply for another's."""

_ID_PREFIX = "msg_0000000"


def messages_for(version: int, turns: list[Message], cwd: str) -> list[Json]:
    """Messages for a mended conversation. Their ids are only numbers, until they are given new ones."""
    results = {part.call_id: part for turn in turns for part in turn.parts if part.type == "tool_result"}
    messages: list[Json] = []
    prompt_id = ""
    for turn in turns:
        assert turn.created_at is not None
        at = clock.to_micros(turn.created_at) // 1000
        if not (parts := [part for part in turn.parts if part.type != "tool_result"]):
            continue
        if turn.role == "user":
            prompt_id = str(len(messages))
            made = [_prompt_1(parts, at)] if version == 1 else _prompts_2(parts, at)
        else:
            made = [_reply_1(parts, results, at, prompt_id, cwd) if version == 1 else _reply_2(parts, results, at)]
        for message in made:
            fields_of(message)["id"] = str(len(messages))
            messages.append(message)
    return list(codec.portable(messages))


def give_new_ids(messages: list[Json], session_id: str, seed: str) -> None:
    """opencode's ids are global, and sort by age. These sort before any that it will make."""
    tail = codec.digest(seed)[:14]
    ids = [f"{_ID_PREFIX}{number:05x}{tail}" for number in range(len(messages))]
    renamed = dict(zip(map(id_of, messages), ids, strict=True))
    for number, message in enumerate(messages):
        fields_of(message)["id"] = ids[number]
        _rename(obj(message, "metadata"), "keepID", renamed)
        if version_of(message) == 1:
            fields_of(message)["sessionID"] = session_id
            _rename(fields_of(message), "parentID", renamed)
        for index, part in enumerate(objects(message, "parts")):
            for depth, holder in enumerate([part, *objects(obj(part, "state"), "attachments")]):
                part_id = f"prt_{number:06x}{index:04x}{depth:02x}{tail}"
                holder.update(id=part_id, sessionID=session_id, messageID=ids[number])
            _rename(part, "tail_start_id", renamed)


def is_written_here(message: Json) -> bool:
    return id_of(message).startswith(_ID_PREFIX)


def no_tokens() -> Json:
    return {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def _rename(holder: Json, name: str, renamed: dict[str, str]) -> None:
    if name in holder and text(holder, name) in renamed:
        holder[name] = renamed[text(holder, name)]


def _finish(parts: list[Part]) -> str:
    return "tool-calls" if any(part.type == "tool_call" for part in parts) else "stop"


def _prompt_1(parts: list[Part], at: int) -> Json:
    model = {"providerID": PROVIDER, "modelID": MODEL}
    info = {"role": "user", "time": {"created": at}, "agent": "build", "model": model}
    return {"info": info, "parts": [_part_1(part, {}, at) for part in parts]}


def _reply_1(parts: list[Part], results: dict[str, Part], at: int, prompt_id: str, cwd: str) -> Json:
    info: Json = {"role": "assistant", "time": {"created": at, "completed": at}, "agent": "build", "mode": "build"}
    info.update(providerID=PROVIDER, modelID=MODEL, parentID=prompt_id, path={"cwd": cwd, "root": "/"})
    info.update(cost=0, tokens=no_tokens(), finish=_finish(parts))
    return {"info": info, "parts": [_part_1(part, results, at) for part in parts]}


def _part_1(part: Part, results: dict[str, Part], at: int) -> Json:
    if part.type == "file":
        return {"type": "file", "mime": part.media_type, "url": to_url(part), "filename": part.name or "file"}
    if part.type != "tool_call":
        return {"type": "text", "text": part.text} | ({"synthetic": True} if part.injected else {})
    result = results[part.call_id]
    state: Json = {"input": part.params, "time": {"start": at, "end": at}}
    if result.is_failure:
        state.update(status="error", error=result.text)
    else:
        state.update(status="completed", output=result.text, title=part.name, metadata={})
        if result.files:
            state["attachments"] = [_part_1(file, results, at) for file in result.files]
    return {"type": "tool", "tool": part.name, "callID": part.call_id, "state": state}


def _prompts_2(parts: list[Part], at: int) -> list[Json]:
    """A prompt has one text, which its files follow."""
    prompts: list[Json] = []
    for part in parts:
        if part.type != "file" or not prompts:
            prompts.append(
                {"type": "synthetic" if part.injected else "user", "time": {"created": at}, "text": part.text}
            )
        if part.type == "file":
            file = {"data": to_base64(part), "mime": part.media_type, "source": {"type": "inline"}}
            prompts[-1].setdefault("files", []).append({**file, "name": part.name or "file"})
    return prompts


def _reply_2(parts: list[Part], results: dict[str, Part], at: int) -> Json:
    reply: Json = {"type": "assistant", "time": {"created": at, "completed": at}, "agent": "build"}
    reply.update(model={"providerID": PROVIDER, "id": MODEL}, finish=_finish(parts))
    return {**reply, "content": [_content_2(part, results, at) for part in parts]}


def _content_2(part: Part, results: dict[str, Part], at: int) -> Json:
    if part.type != "tool_call":
        return {"type": "text", "text": part.text}
    result = results[part.call_id]
    state: Json = {"input": part.params}
    if result.is_failure:
        state.update(status="error", error={"type": "tool.execution", "message": result.text})
    else:
        files = [{"type": "file", "uri": to_url(file), "mime": file.media_type} for file in result.files]
        state.update(status="completed", content=[{"type": "text", "text": result.text}, *files])
    return {"type": "tool", "id": part.call_id, "name": part.name, "state": state, "time": {"created": at}}
