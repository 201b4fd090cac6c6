-- Each bid's channel id, from the channel's name or the URL.
SELECT auction, bidder, price, channel,
  CASE lower(channel)
    WHEN 'apple' THEN '0'
    WHEN 'google' THEN '1'
    WHEN 'facebook' THEN '2'
    WHEN 'baidu' THEN '3'
    ELSE REGEXP_EXTRACT(url, '(?:&|^)channel_id=([^&]*)', 1)
  END AS channel_id
FROM bid
WHERE REGEXP_EXTRACT(url, '(?:&|^)channel_id=([^&]*)', 1) IS NOT NULL
  OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')
