-- One row for each commit, so that a report rewrites only its own. At its start, the server moves those of `checks` here.
-- `pull_request` is 0 for the head of a branch.
CREATE TABLE commit_checks (
    seq          INTEGER PRIMARY KEY,
    repository   TEXT NOT NULL,
    pull_request INTEGER NOT NULL,
    commit_id    TEXT NOT NULL,
    branch       TEXT NOT NULL,
    is_complete  INTEGER NOT NULL,
    record       BLOB NOT NULL,
    UNIQUE (repository, pull_request, commit_id)
) STRICT;
