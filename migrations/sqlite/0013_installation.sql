-- What holds for the database as a whole, such as where the default cluster's markers are.
CREATE TABLE installation (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;
