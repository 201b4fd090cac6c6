package weir.bench.workload;

import java.util.SplittableRandom;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A seeded stream of page views: JSON of about 250 bytes, keyed by page. */
final class PageViews {
  static final String TOPIC = "pageviews";
  static final String COLUMNS =
      "view_time BIGINT, session_id TEXT, page TEXT, user_id TEXT, referrer TEXT,"
          + " user_agent TEXT, country TEXT, duration_ms INTEGER";

  private static final int PAGES = 10_000;
  private static final String[] COUNTRIES = {"US", "DE", "IN", "BR", "JP", "GB", "FR", "NG"};
  private static final String[] REFERRERS = {
    "https://search.example/results", "https://news.example/today", "https://shop.example/", ""
  };
  private static final String[] AGENTS = {
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148"
  };

  private final SplittableRandom random = new SplittableRandom(1);
  private long time = 1_750_000_000_000L;

  static String userId(int user) {
    return "user_" + user;
  }

  ProducerRecord<String, String> next(int user) {
    time += random.nextInt(3);
    String page = "/products/" + random.nextInt(PAGES);
    String json =
        "{\"view_time\":" + time
            + ",\"session_id\":\"" + Long.toHexString(random.nextLong())
            + "\",\"page\":\"" + page
            + "\",\"user_id\":\"" + userId(user)
            + "\",\"referrer\":\"" + pick(REFERRERS)
            + "\",\"user_agent\":\"" + pick(AGENTS)
            + "\",\"country\":\"" + pick(COUNTRIES)
            + "\",\"duration_ms\":" + random.nextInt(60_000)
            + "}";
    return new ProducerRecord<>(TOPIC, page, json);
  }

  private String pick(String[] choices) {
    return choices[random.nextInt(choices.length)];
  }
}
