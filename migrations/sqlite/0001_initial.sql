-- A `sealed` column holds an encrypted, versioned record. The columns beside it are what queries select by.
-- Times are milliseconds since 1970. Paths are bytes, so that they compare alike on both databases.

CREATE TABLE keys (
    seq    INTEGER PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE clusters (
    seq    INTEGER PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE repositories (
    seq    INTEGER PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE tokens (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL UNIQUE,
    hash   BLOB NOT NULL UNIQUE,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE sessions (
    hash       BLOB PRIMARY KEY,
    token_hash BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE workspaces (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    name       TEXT NOT NULL UNIQUE,
    cluster    TEXT NOT NULL,
    repository TEXT,
    sealed     BLOB NOT NULL
) STRICT;

CREATE TABLE configs (
    seq          INTEGER PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    version      INTEGER NOT NULL,
    sealed       BLOB NOT NULL,
    UNIQUE (workspace_id, version)
) STRICT;

CREATE TABLE plans (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    status       TEXT NOT NULL,
    speculative  INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL,
    sealed       BLOB NOT NULL
) STRICT;
CREATE INDEX plans_of_workspace ON plans (workspace_id, seq);
CREATE INDEX plans_open ON plans (workspace_id) WHERE status IN ('planned', 'approved') AND speculative = 0;

-- One row for each apply that changed the state. `touched` holds a short hash of each path that it changed.
CREATE TABLE history (
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    serial       INTEGER NOT NULL,
    plan_id      TEXT NOT NULL,
    touched      BLOB NOT NULL,
    PRIMARY KEY (workspace_id, serial)
) STRICT;

-- Every path that the workspace claims lies in [low, high).
CREATE TABLE claims (
    workspace_id TEXT PRIMARY KEY REFERENCES workspaces (id) ON DELETE CASCADE,
    cluster      TEXT NOT NULL,
    low          BLOB NOT NULL,
    high         BLOB NOT NULL,
    has_secrets  INTEGER NOT NULL,
    claims       BLOB NOT NULL
) STRICT;

-- Configurations, states and changes, cut where their content says, so that versions share what they have in common.
CREATE TABLE chunks (
    seq          INTEGER PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    digest       BLOB NOT NULL,
    sealed       BLOB NOT NULL,
    UNIQUE (workspace_id, digest)
) STRICT;

-- While `lease` is set, `due_at` is when it expires.
CREATE TABLE jobs (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    name    TEXT NOT NULL UNIQUE,
    lane    TEXT NOT NULL,
    due_at  INTEGER NOT NULL,
    lease   TEXT,
    crashes INTEGER NOT NULL DEFAULT 0,
    retries INTEGER NOT NULL DEFAULT 0,
    again   INTEGER NOT NULL DEFAULT 0,
    sealed  BLOB NOT NULL
) STRICT;
CREATE INDEX jobs_due ON jobs (lane, due_at);

CREATE TABLE audit (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    time      INTEGER NOT NULL,
    subject   TEXT NOT NULL,
    action    TEXT NOT NULL,
    workspace TEXT,
    target    TEXT NOT NULL,
    detail    TEXT NOT NULL
) STRICT;
CREATE INDEX audit_of_workspace ON audit (workspace, seq);
CREATE INDEX audit_of_subject ON audit (subject, seq);
