"""The kinds of entry and block that are known to hold no conversation. Any kind that is not read, and is not listed
here, is reported as unknown. The names are those of Claude Code 1.0 to 2.1."""

METADATA = "agent_metadata"
"""The type that a subagent's `.meta.json` has as an entry."""

REQUEST_LOG = frozenset({"api-request", "api-request-blob", "api-request-shape"})
"""Entries that record each request as it was sent, and so repeat the conversation."""


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


BOOKKEEPING_ENTRIES = REQUEST_LOG | _names(
    f"""
    {METADATA} agent-color agent-name agent-setting ai-title api-request-route artifact-autoreact-ledger
    artifact-comment-monitor atis-latch attribution-snapshot bridge-session call-started content-replacement
    continued-in cost-state custom-title dev-mods ended-by-model file-history-delta file-history-snapshot
    fork-context-ref frame-link history-suppression isolation-latch last-prompt marble-origami-commit
    marble-origami-snapshot memory-mode mode observer-ref permission-mode pr-link progress queue-operation relocated
    speculation-accept summary tag task-summary tools-used worktree-state
    """
)

NOTICES = _names(
    """
    agents_killed api_error api_metrics api_retry away_summary bridge_status cloud_session_status code_change_published
    compact_boundary file_attachments_missing file_snapshot informational instruction_size_warning local_command
    memory_recall memory_saved microcompact_boundary model_consent_fallback model_fallback model_refusal_fallback
    model_refusal_no_fallback notification peer_message_hold per_turn_effort_changed permission_denied permission_retry
    post_turn_summary rewind_stand_in scheduled_task_fire stop_hook_summary task_summary tool_host_result turn_duration
    turn_preempted
    """
)
"""The subtypes of `system` entries, which are for the user's screen."""

BOOKKEEPING_ATTACHMENTS = _names(
    """
    account_memory_recall advisor_stripped advisor_tool agent_ask_notice agent_listing_delta agent_mention
    already_read_file artifact_opening_prefetch async_agent_status async_hook_response async_hook_response_batch
    at_mention_reference attention_budget auto_mode auto_mode_exit autocheckpointing background_remote_session_status
    background_shell_status background_task_status bash_output_audience_note batching_reminder batching_reminder_sent
    budget_usd command_permissions compact_file_reference compaction_reminder companion_intro context_efficiency
    context_sections context_tip coordinator_context cowork_memory_context credential_org critical_system_reminder
    current_session_memory date date_change deferred_tools_delta deferred_tools_record diagnostics dir_sync_notice
    dynamic_skill echo_activities edited_image_file edited_text_file elapsed_time_reminder environment fold_nudge
    fork_briefing goal_status hook_additional_context hook_blocking_error hook_cancelled hook_deferred_tool
    hook_error_during_execution hook_non_blocking_error hook_permission_decision hook_plugin_listing
    hook_stopped_continuation hook_success hook_system_message inlined_image_paths instructions language learn_mode
    max_turns_reached mcp_dropped_tools_delta mcp_instructions_delta memory_location_notice memory_update model
    nested_memory opened_file_in_ide output_limit_note output_style output_style_instructions output_token_usage
    pdf_reference peer_mention pen_mode_enter pen_mode_exit plan_mode plan_mode_exit plan_mode_reentry poll_events
    prefix_delta proactivity progress_reminder_sent prompt_render_point prompt_snapshot read_truncation_notice
    relevant_memories remote_session_change sandbox_instructions secondary_reminder secondary_reminder_sent
    session_context session_cron_carry session_settings silent_turn_reminder skill_listing skill_mention
    structured_output task_progress task_reminder task_status team_context teammate_shutdown_batch thinking_drop
    thinking_reminder thinking_stripped thread_state todo todo_reminder token_usage tool_host_result_lines
    tool_hosts_correction tool_hosts_notice tool_offer_record tool_search_usage_reminder total_tokens_reminder
    ultra_effort_enter ultra_effort_exit ultramemory ultrathink_effort ultrawork_request unknown_command_fallback
    verify_plan_reminder whole_texts_withdrawn withheld_memory workflow_keyword_request workflow_size_guideline_change
    """
)
"""Claude's settings, reminders and accounts of its own surroundings. Another client has its own."""

BOOKKEEPING_BLOCKS = _names("browser_state container_upload fallback mcp_tool_listing")

SETTING_COMMANDS = _names(
    """
    add-dir advisor agents autocompact branch clear color compact config context copy cost effort exit export fast
    feedback fork help hooks ide login logout mcp memory model output-style permissions plugin plugins
    reload-plugins remote-control rename resume rewind sandbox skills status tag theme usage
    """
)
"""Slash commands whose arguments are for Claude Code itself, and ask nothing of its model."""


def name_of(kind: object) -> str:
    """What to call a kind in a report."""
    return kind if isinstance(kind, str) and kind else "untyped"
