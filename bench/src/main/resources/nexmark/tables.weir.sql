CREATE STREAM person (
  id BIGINT, name TEXT, email_address TEXT, credit_card TEXT, city TEXT, state TEXT,
  date_time TIMESTAMP, extra TEXT
) WITH (kafka_topic = '$input-person', value_format = 'json');

CREATE STREAM auction (
  id BIGINT, item_name TEXT, description TEXT, initial_bid BIGINT, reserve BIGINT,
  date_time TIMESTAMP, expires TIMESTAMP, seller BIGINT, category BIGINT, extra TEXT
) WITH (kafka_topic = '$input-auction', value_format = 'json');

CREATE STREAM bid (
  auction BIGINT, bidder BIGINT, price BIGINT, channel TEXT, url TEXT,
  date_time TIMESTAMP, extra TEXT
) WITH (kafka_topic = '$input-bid', value_format = 'json');

CREATE TABLE side_input (id BIGINT PRIMARY KEY, label TEXT);

INSERT INTO side_input SELECT id, 'label-' || id FROM generate_series(0, 9999) AS ids (id);
