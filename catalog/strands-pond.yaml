name: strands-pond
description: A session store that keeps every message, searches them, resumes a chat in another agent, and erases for real, on SQLite, PostgreSQL, S3 or a pond server.
integrationType: session-manager
languages:
  python:
    package: strands-pond
github: https://github.com/OWNER/strands-pond
docsUrl: https://github.com/OWNER/strands-pond/blob/main/docs/getting-started.md
addedDate: 2027-01-02
