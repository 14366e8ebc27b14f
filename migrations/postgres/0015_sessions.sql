-- 'browser' or 'terminal'. Neither is known of a session that an earlier release started, nor is its start.
ALTER TABLE sessions ADD COLUMN kind TEXT;
ALTER TABLE sessions ADD COLUMN created_at BIGINT;
