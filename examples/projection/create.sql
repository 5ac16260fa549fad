-- Creates one version's table; the program writes the version in place of _vN.
-- Readers use the view, which the first version to run creates.
CREATE TABLE IF NOT EXISTS accounts_vN (
    account   TEXT PRIMARY KEY,
    movements INTEGER NOT NULL,
    balance   INTEGER NOT NULL,
    lowest    INTEGER NOT NULL
);
CREATE VIEW IF NOT EXISTS accounts AS SELECT * FROM accounts_vN;
