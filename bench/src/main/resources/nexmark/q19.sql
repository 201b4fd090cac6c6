-- Each auction's ten highest bids, with their places.
SELECT *
FROM (
  SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
  FROM bid
) ranked
WHERE place <= 10
