-- Each bid, with the day and minute that a log would file it under.
SELECT auction, bidder, price, date_time, extra,
  to_char(date_time, 'YYYY-MM-DD') AS bid_day,
  to_char(date_time, 'HH24:MI') AS bid_minute
FROM bid
