-- SQLite gains an index of the claims' spans. Here an index takes no value as long as a path can be.
SELECT 1;
