"""Taking text out of a store. `redact`, `scrub`, guardrails and erased recalls all go the same way:

1. `tracing` follows a message to its origin and to every copy.
2. `planning` goes through those sessions with a *removal*, and notes each edit by the digest of what it changes.
3. `applying` stores that plan, which holds none of the text, as a task. It then rewrites each session.
4. `guarding` makes the same edits in whatever brings the text back later.
"""
