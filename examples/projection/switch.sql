-- Moves readers to a version's table. It runs in a transaction.
DROP VIEW accounts;
CREATE VIEW accounts AS SELECT * FROM accounts_vN;
