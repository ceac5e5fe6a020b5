"""What the attachments that bear on the work hold: files, selections, plans and messages from teammates."""

from ...log import codec
from ...model import Part
from ..shared.fields import Json, base64_file, obj, objects, text
from .kinds import BOOKKEEPING_ATTACHMENTS, name_of


def attached_parts(attachment: Json, unknown: list[str]) -> list[Part]:
    """The kind of an attachment that is not understood is added to `unknown`."""
    match kind := name_of(attachment.get("type")):
        case "file":
            return _file(text(attachment, "filename"), obj(attachment, "content"), unknown)
        case "directory":
            return _headed(f"Files in {text(attachment, 'path')}", text(attachment, "content"))
        case "selected_lines_in_ide" | "selected_lines_in_diff":
            path = text(attachment, "filename") or text(attachment, "filePath")
            return _headed(f"Selected in {path}", text(attachment, "content"))
        case "plan_file_reference":
            return _headed(f"The plan in {text(attachment, 'planFilePath')}", text(attachment, "planContent"))
        case "mcp_resource":
            contents = objects(obj(attachment, "content"), "contents")
            return [part for item in contents for part in _resource(text(attachment, "uri"), item)]
        case "invoked_skills":
            return _each_headed("Skill", objects(attachment, "skills"), "name", "content")
        case "teammate_mailbox":
            return _each_headed("Message from", objects(attachment, "messages"), "from", "text")
        case _ if kind not in BOOKKEEPING_ATTACHMENTS:
            unknown.append(kind)
    return []


def _file(path: str, content: Json, unknown: list[str]) -> list[Part]:
    file = obj(content, "file")
    match kind := name_of(content.get("type")):
        case "text":
            return _headed(f"Contents of {path}", text(file, "content"))
        case "notebook":
            return _headed(f"Cells of {path}", codec.to_json(file.get("cells")))
        case "image" | "pdf":
            media_type = "application/pdf" if kind == "pdf" else text(file, "type")
            return [base64_file(media_type, text(file, "base64"), path.replace("\\", "/").rpartition("/")[2])]
        case "file_unchanged" | "parts":
            return []
    unknown.append(kind)
    return []


def _resource(uri: str, item: Json) -> list[Part]:
    if "blob" in item:
        return [base64_file(text(item, "mimeType"), text(item, "blob"), uri)]
    return _headed(f"Contents of {uri}", text(item, "text"))


def _each_headed(heading: str, items: list[Json], name: str, body: str) -> list[Part]:
    return [part for item in items for part in _headed(f"{heading} {text(item, name)}", text(item, body))]


def _headed(heading: str, body: str) -> list[Part]:
    return [Part("text", f"{heading}:\n{body}")]
