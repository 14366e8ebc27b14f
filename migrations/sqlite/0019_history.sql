-- The row of a deleted workspace stays for as long as its history does. Its `name` is then one that nobody can choose.
ALTER TABLE workspaces ADD COLUMN is_deleted INTEGER NOT NULL DEFAULT 0;

CREATE INDEX history_by_time ON history (time, plan_id);

-- A name also begins anew with a rename.
DROP INDEX audit_births;
CREATE INDEX audit_births ON audit (workspace, seq) WHERE action IN ('workspace.create', 'workspace.rename');
