-- The rows that Debezium finds when it starts.
ALTER TABLE kinds ALTER note SET DEFAULT 'by default';
INSERT INTO kinds VALUES
    (1, true, -32768, 9223372036854775807, 1.5, 0.1, 19.99, 1234567890123456789012345678.0123456789, 4.2,
     E'naïve "text"\t☃', 'ab', 'x', '\x00ff10', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"b": 1,  "a": [2]}', '{"b": 1, "a": "z"}',
     '2025-03-01', '12:34:56.789012', '12:34:56.789', '2025-03-01 12:00:00.00025', '2025-03-01 12:00:01', '2025-03-01 12:00:00.125',
     '2025-03-01 12:00:00.00025+05:30', '04:05:06.5',
     '{1,NULL,3}', '{a,"b c"}', '{1.50,-2.25}', '{2025-03-01}', '{"2025-03-01 12:00:00.00025"}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'),
    (2, false, 0, -1, 'NaN', '-Infinity', -2.50, -0.0000000001, -1000000,
     '', '', '', '', '00000000-0000-0000-0000-000000000000', '"text"', '[]',
     '1969-12-31', '00:00', '23:59:59.999', '1969-12-31 23:59:59.999999', '1900-01-01', '1970-01-01 00:00:00.001',
     '1950-06-01 00:00:00+00', '-00:00:00.000001',
     '{}', '{}', '{}', '{}', '{}', '{}');
INSERT INTO kinds (id, note) VALUES (3, NULL);

-- Values this long are stored apart from their row, and an update that leaves them alone omits them.
INSERT INTO large
SELECT id, 0, string_agg(hash, ''), string_agg(hash, '')::bytea, jsonb_agg(hash), array_agg(('x' || hash)::bit(32)::int),
    array_agg(('x' || hash)::bit(64)::bigint), array_agg(hash), array_agg(hash::bytea), array_agg(to_jsonb(hash)), array_agg(hash::uuid)
FROM generate_series(1, 3) id, generate_series(1, 1000) n, md5(id || ' ' || n) hash
GROUP BY id;

INSERT INTO keyed VALUES ('2025-03-01', 19.99, '2025-03-01 12:00:00.00025', 1), ('1969-12-31', -2.50, '1969-12-31 12:00', 2);
