-- Each bid, with a label from a small table.
SELECT b.auction, b.bidder, b.price, b.date_time, s.label
FROM (SELECT *, PROCTIME() AS seen FROM bid) b
JOIN side_input FOR SYSTEM_TIME AS OF b.seen AS s ON mod(b.auction, 10000) = s.id
