-- The highest bids of each ten seconds.
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid b
JOIN (
  SELECT window_end, max(price) AS highest
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
) w ON b.price = w.highest
WHERE b.date_time BETWEEN w.window_end - INTERVAL '10' SECOND AND w.window_end
