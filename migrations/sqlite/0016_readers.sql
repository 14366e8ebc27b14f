CREATE TABLE reader_sources (
    seq    INTEGER PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    record BLOB NOT NULL
) STRICT;

-- What a source was last known to hold: one row for each job or file, named by a keyed digest.
CREATE TABLE known_readers (
    seq    INTEGER PRIMARY KEY,
    source TEXT NOT NULL REFERENCES reader_sources (name) ON DELETE CASCADE,
    name   TEXT NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (source, name)
) STRICT;
