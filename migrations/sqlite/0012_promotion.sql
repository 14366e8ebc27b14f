-- Workspaces, plans and rollouts gain the record of what has passed. The server upgrades them before it answers.
-- While no workspace has a failed value, a plan need not read the stages before it.
ALTER TABLE workspaces ADD COLUMN has_failures INTEGER NOT NULL DEFAULT 0;
CREATE INDEX workspaces_with_failures ON workspaces (has_failures) WHERE has_failures = 1;
