-- What happens while Debezium follows the log. It drops the final zeros of a free-scale numeric.
INSERT INTO kinds SELECT (jsonb_populate_record(kinds, jsonb_build_object('id', id + 10))).* FROM kinds;
UPDATE kinds SET price = price * 2, free = trim_scale(free / 8), note = NULL, at = at + '1 day' WHERE id IN (1, 12);
UPDATE kinds SET id = 20 WHERE id = 11;
DELETE FROM kinds WHERE id = 3;
INSERT INTO kinds (id) VALUES (3), (4);
DELETE FROM kinds WHERE id = 4;

-- Decimals of either sign, and of one to three bytes.
INSERT INTO kinds (id, price, free) SELECT 100 + n, (n - 150) * 2.57, trim_scale((n - 150) * 0.001) FROM generate_series(0, 300) n;

UPDATE large SET n = n + 1;
UPDATE large SET n = n + 1, note = 'short', numbers = NULL WHERE id = 2;
DELETE FROM large WHERE id = 3;

UPDATE keyed SET price = 0.01 WHERE n = 1;
UPDATE keyed SET n = 3 WHERE n = 2;
