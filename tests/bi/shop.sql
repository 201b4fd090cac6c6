-- What the test shows to Superset: relations of four kinds, and a role that may read one.
CREATE STREAM orders (customer TEXT, amount NUMERIC(10,2), at TIMESTAMPTZ)
  WITH (kafka_topic = 'orders', value_format = 'json');

CREATE TABLE customers (name TEXT PRIMARY KEY, region TEXT);
CREATE INDEX ON customers (region);
INSERT INTO customers VALUES ('ada', 'north'), ('bo', 'south'), ('chen', 'west');

CREATE MATERIALIZED VIEW revenue AS
  SELECT date_trunc('minute', at) AS minute, region, count(*) AS orders, sum(amount) AS total
  FROM orders JOIN customers ON customer = name
  GROUP BY 1, 2;

CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount >= 90;

CREATE ROLE dashboard LOGIN PASSWORD 'change-me';
GRANT SELECT ON revenue TO dashboard;
