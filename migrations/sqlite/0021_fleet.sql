-- The overview finds these without reading every workspace.
ALTER TABLE workspaces ADD COLUMN lacks_marker INTEGER NOT NULL DEFAULT 0;
CREATE INDEX workspaces_lacking_markers ON workspaces (name) WHERE lacks_marker = 1;

-- The applies that have changed a path. One of more than 64 paths has no rows here, and is looked at for every path.
CREATE TABLE touches (
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    path_hash    BLOB NOT NULL,
    serial       INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, path_hash, serial)
) STRICT, WITHOUT ROWID;
CREATE INDEX history_of_many_paths ON history (workspace_id, serial) WHERE length(touched) > 256;

WITH RECURSIVE places (place) AS (SELECT 1 UNION ALL SELECT place + 4 FROM places WHERE place + 4 < 256)
INSERT INTO touches (workspace_id, path_hash, serial)
SELECT DISTINCT workspace_id, substr(touched, place, 4), serial FROM history JOIN places ON place < length(touched)
WHERE length(touched) <= 256;

-- The overview lists the open plans from this alone.
DROP INDEX plans_open;
CREATE INDEX plans_open ON plans (workspace_id, seq, id, status, rollout, speculative)
    WHERE status IN ('planned', 'approved') AND speculative = 0;
