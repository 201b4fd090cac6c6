CREATE STREAM orders (id BIGINT, customer TEXT, amount NUMERIC(10,2))
  WITH (kafka_topic = 'orders', value_format = 'json');

CREATE TABLE customers (name TEXT PRIMARY KEY, region TEXT)
  WITH (kafka_topic = 'customers', value_format = 'json');

INSERT INTO customers VALUES ('c0', 'north'), ('c1', 'north'), ('c2', 'south'), ('c3', 'east'), ('c4', 'west');

CREATE MATERIALIZED VIEW revenue AS
  SELECT region, count(*) AS orders, sum(amount) AS total
  FROM orders JOIN customers ON customer = name
  GROUP BY region;

CREATE MATERIALIZED VIEW top_customers AS
  SELECT customer, sum(amount) AS spent FROM orders GROUP BY customer ORDER BY spent DESC LIMIT 3;

CREATE SINK revenue_out FROM revenue WITH (kafka_topic = 'shop.revenue');

CREATE SINK leaders_out FROM top_customers WITH (kafka_topic = 'shop.leaders');
