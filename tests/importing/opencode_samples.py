"""Small sessions in the shapes that opencode 1 and opencode 2 write. Times are milliseconds after `START`."""

import json

START = 1_798_000_000_000
TOKENS = {"input": 10, "output": 5, "reasoning": 0, "cache": {"read": 2, "write": 1}}


def session(name, *messages, born=0, updated=None, **info):
    """An export of the version that its messages have. They get ids of this session's, as in a fork."""
    session_id, messages = f"ses_{name}", json.loads(json.dumps(messages))
    times = [message.get("info", message)["time"]["created"] for message in messages]
    for message, at in zip(messages, times, strict=True):
        message_id = message.get("info", message)["id"] = f"msg_{at - START:04}{name}"
        if "info" in message:
            message["info"]["sessionID"] = session_id
        for number, part in enumerate(message.get("parts", ())):
            part.update(id=f"prt_{at - START:04}{number:02}{name}", sessionID=session_id, messageID=message_id)
    time = {"created": START + born, "updated": START + updated if updated else max([START + born, *times])}
    if messages and "type" in messages[0]:
        own = {"location": {"directory": "/home/dev/project"}}
    else:
        own = {"slug": "s", "version": "1", "directory": "/home/dev/project", "model": {"providerID": "p", "id": "m"}}
    return {"info": {"id": session_id, "title": "New session - 1", "time": time, **own, **info}, "messages": messages}


def _part(part):
    return {"type": "text", "text": part} if isinstance(part, str) else part


def prompt_1(at, *parts):
    return {"info": {"role": "user", "time": {"created": START + at}}, "parts": list(map(_part, parts))}


def reply_1(at, *parts, **info):
    time = {"created": START + at, "completed": START + at}
    fields = {"role": "assistant", "time": time, "modelID": "m", "tokens": TOKENS, "finish": "stop"}
    return {"info": fields | info, "parts": list(map(_part, parts))}


def synthetic_1(text):
    return {"type": "text", "text": text, "synthetic": True}


def tool_1(call_id, output, **metadata):
    state = {"status": "completed", "input": {}, "output": output, "metadata": metadata}
    return {"type": "tool", "tool": "bash", "callID": call_id, "state": state}


def message_2(at, kind, **fields):
    return {"type": kind, "time": {"created": START + at, "completed": START + at}, **fields}


def prompt_2(at, text, **fields):
    return message_2(at, "user", text=text, **fields)


def reply_2(at, *content):
    return message_2(at, "assistant", model={"id": "m"}, tokens=TOKENS, content=list(map(_part, content)))


def tool_2(call_id, output, **metadata):
    state = {"status": "completed", "input": {}, "content": [_part(output)], "metadata": metadata}
    return {"type": "tool", "name": "shell", "id": call_id, "state": state}


def write_storage(storage, export):
    """As releases before 1.2 keep it."""
    files = {f"session/global/{export['info']['id']}": export["info"]}
    for message in export["messages"]:
        files[f"message/{export['info']['id']}/{message['info']['id']}"] = message["info"]
        files.update({f"part/{message['info']['id']}/{part['id']}": part for part in message["parts"]})
    for name, value in files.items():
        (path := storage / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value, indent=2))
    return storage
