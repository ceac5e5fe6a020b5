"""The kinds of line that hold no conversation of their own. Any other that is not read is reported as unknown."""

import re

from .lines import EVENT, ITEM, META

_LINES = f"""
    {META} compacted dynamic_tools_updated id_allocation inter_agent_communication_metadata security_risk_score state
    token_usage_record turn_context world_state
    """
_ITEMS = "additional_tools compaction_trigger configuration_update ghost_snapshot"

# Events are what Codex shows its user. What they say of the conversation, the items say too.
_EVENTS = """
    agent_message agent_reasoning agent_reasoning_raw_content background_event collab_agent_interaction_end
    collab_agent_spawn_end collab_close_end collab_resume_end collab_waiting_end context_compacted
    dynamic_tool_call_request dynamic_tool_call_response entered_review_mode error exec_command_begin exec_command_end
    exited_review_mode guardian_assessment hook_completed hook_started image_generation_end item_completed item_started
    mcp_tool_call_begin mcp_tool_call_end model_reroute patch_apply_begin patch_apply_end plan_update stream_error
    sub_agent_activity task_complete task_started thread_goal_updated thread_name_updated thread_rolled_back
    thread_settings_applied token_count turn_aborted turn_complete turn_diff turn_started undo_completed user_message
    view_image_tool_call warning web_search_begin web_search_end
    """

_TYPES = {ITEM: frozenset(_ITEMS.split()), EVENT: frozenset(_EVENTS.split())}
_KINDS = frozenset(_LINES.split())
_OPENING = re.compile(rb'\{"timestamp":"[^"]*",(?:"ordinal":\d+,)?"type":"(\w+)","payload":\{(?:"type":"(\w+)")?')


def is_bookkeeping(kind: str, subtype: str) -> bool:
    return kind in _KINDS or subtype in _TYPES.get(kind, ())


def opens_as_bookkeeping(body: bytes) -> bool:
    """Most lines are, and most bytes. As Codex writes them, that shows without parsing them."""
    opening = _OPENING.match(body)
    return opening is not None and is_bookkeeping(opening[1].decode(), (opening[2] or b"").decode())
