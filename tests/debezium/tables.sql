-- Both PostgreSQL and Weir take these definitions. Debezium encodes each type in a way of its own.
CREATE TABLE kinds (
    id INT PRIMARY KEY,
    flag BOOLEAN, small SMALLINT, big BIGINT, single REAL, twice DOUBLE PRECISION,
    price NUMERIC(10, 2), wide NUMERIC(38, 10), free NUMERIC,
    note TEXT, code VARCHAR(8), padded CHAR(4), raw BYTEA, token UUID, doc JSON, docb JSONB,
    day DATE, clock TIME, clock3 TIME(3), at TIMESTAMP, at0 TIMESTAMP(0), at3 TIMESTAMP(3),
    zoned TIMESTAMPTZ, span INTERVAL,
    numbers INT[], notes TEXT[], prices NUMERIC(6, 2)[], days DATE[], ats TIMESTAMP[], tokens UUID[]
);
CREATE TABLE large (
    id INT PRIMARY KEY, n INT,
    note TEXT NOT NULL, raw BYTEA, doc JSONB,
    numbers INT[], bigs BIGINT[], notes TEXT[], raws BYTEA[], docs JSONB[], tokens UUID[]
);
CREATE TABLE keyed (day DATE, price NUMERIC(6, 2), at TIMESTAMP, n INT, PRIMARY KEY (day, price, at));
