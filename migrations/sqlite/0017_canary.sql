-- Which workspace may step through each of Nomad's jobs now.
CREATE TABLE held_jobs (
    job          TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE
) STRICT;
