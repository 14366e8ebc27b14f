-- What holds for the database as a whole: where the default cluster's markers are, and what tells it from a loaded dump.
CREATE TABLE installation (
    name  TEXT COLLATE "C" PRIMARY KEY,
    value TEXT NOT NULL
);
