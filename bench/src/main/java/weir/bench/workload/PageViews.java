package weir.bench.workload;

import java.util.HexFormat;
import java.util.SplittableRandom;
import java.util.function.IntUnaryOperator;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.bench.Broker;

/** Page views: JSON of about 300 bytes, keyed by page. Its fields differ in how keys are spread. */
public record PageViews(int records) {
  private static final String[] COUNTRIES = {"US", "DE", "IN", "BR", "JP", "GB", "FR", "NG"};
  private static final String[] REFERRERS = {
    "https://search.example/results", "https://news.example/today", "https://shop.example/", ""
  };
  private static final String[] AGENTS = {
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148"
  };

  /** Four million at size 1. */
  public static PageViews of(double size) {
    return new PageViews(Math.max(1, (int) (200_000 * size)) * 20);
  }

  /** Named after its contents. */
  public String topic() {
    return "bench-pageviews-" + records;
  }

  /** Declares the stream pageviews on a topic. */
  public static String sql(String topic) {
    return """
        CREATE STREAM pageviews (view_time BIGINT, session_id TEXT, page TEXT, user_id TEXT,
          account TEXT, campaign TEXT, referrer TEXT, user_agent TEXT, country TEXT,
          duration_ms INTEGER) WITH (kafka_topic = '%s', value_format = 'json')"""
        .formatted(topic);
  }

  /** Uniform, with ten views for each user. */
  public int user(int record) {
    return Draw.below(records / 10, 1, record);
  }

  /** One hot key has half of the views, and the rest are spread as users are. */
  public int account(int record) {
    return Draw.below(2, 2, record) == 0 ? 0 : user(record);
  }

  /** A thousand keys, all hot. */
  public int campaign(int record) {
    return Draw.below(1000, 3, record);
  }

  /** Each has two views, half the topic apart. Ten share all but their id's last character. */
  public int session(int record) {
    return Draw.scattered(records / 2, record);
  }

  /** In milliseconds, up to a minute. */
  public int duration(int record) {
    return Draw.below(60_000, 4, record);
  }

  /** The views of each value of one of those fields. */
  public int[] countBy(IntUnaryOperator field) {
    int[] counts = new int[Math.max(1000, records / 2)];
    for (int i = 0; i < records; i++) {
      counts[field.applyAsInt(i)]++;
    }
    return counts;
  }

  /** Fills a topic with them. */
  public void fill(Broker broker, String topic) {
    broker.fill(
        topic,
        records,
        out -> {
          for (int i = 0; i < records; i++) {
            String page = "/products/" + Draw.below(10_000, 5, i);
            out.accept(new ProducerRecord<>(topic, page, json(i, page)));
          }
        });
  }

  private String json(int i, String page) {
    String device = HexFormat.of().toHexDigits(new SplittableRandom(session(i) / 10).nextLong());
    return "{\"view_time\":" + (Draw.START + i)
        + ",\"session_id\":\"" + device + session(i) % 10
        + "\",\"page\":\"" + page
        + "\",\"user_id\":\"user_" + user(i)
        + "\",\"account\":\"acct_" + account(i)
        + "\",\"campaign\":\"c" + campaign(i)
        + "\",\"referrer\":\"" + Draw.among(REFERRERS, 6, i)
        + "\",\"user_agent\":\"" + Draw.among(AGENTS, 7, i)
        + "\",\"country\":\"" + Draw.among(COUNTRIES, 8, i)
        + "\",\"duration_ms\":" + duration(i)
        + "}";
  }
}
