-- The sample shop of `weir demo`, which keeps adding orders for these customers.
CREATE STREAM orders (id BIGINT, customer TEXT, amount NUMERIC(10,2))
  WITH (kafka_topic = 'orders', value_format = 'json');

CREATE TABLE customers (name TEXT PRIMARY KEY, region TEXT)
  WITH (kafka_topic = 'customers', value_format = 'json');

INSERT INTO customers VALUES
  ('ada', 'north'), ('bo', 'north'), ('chen', 'south'), ('dara', 'south'),
  ('emil', 'east'), ('farah', 'east'), ('gus', 'west'), ('hana', 'west');

CREATE MATERIALIZED VIEW revenue AS
  SELECT region, count(*) AS orders, sum(amount) AS total
  FROM orders JOIN customers ON customer = name
  GROUP BY region;
