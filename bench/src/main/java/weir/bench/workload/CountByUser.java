package weir.bench.workload;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import weir.bench.streams.JsonField;
import weir.bench.streams.Progress;

/** Counts page views by user. Users are drawn uniformly, and the topic is not keyed by them. */
record CountByUser(int records, int users) implements Workload {
  private static final String VIEW = "views_by_user";

  @Override
  public String name() {
    return "seed/count";
  }

  @Override
  public List<String> topics() {
    return List.of(PageViews.TOPIC);
  }

  @Override
  public Map<String, String> generate(Consumer<ProducerRecord<String, String>> out) {
    SplittableRandom random = new SplittableRandom(2);
    PageViews views = new PageViews();
    int[] counts = new int[users];
    for (int i = 0; i < records; i++) {
      int user = random.nextInt(users);
      counts[user]++;
      out.accept(views.next(user));
    }
    Map<String, String> answer = new HashMap<>();
    for (int user = 0; user < users; user++) {
      if (counts[user] > 0) {
        answer.put(PageViews.userId(user), Integer.toString(counts[user]));
      }
    }
    return answer;
  }

  @Override
  public Sql sql() {
    return new Sql(
        List.of(
            "CREATE STREAM pageviews (%s) WITH (kafka_topic = '%s', value_format = 'json')"
                .formatted(PageViews.COLUMNS, PageViews.TOPIC)),
        "CREATE MATERIALIZED VIEW " + VIEW
            + " AS SELECT user_id, count(*) AS views FROM pageviews GROUP BY user_id",
        "SELECT * FROM " + VIEW);
  }

  @Override
  public String topology(StreamsBuilder builder, Progress progress) {
    // Only the user crosses the repartition topic. A null value would not be counted.
    byte[] nothing = {};
    JsonField userId = new JsonField("user_id");
    builder.stream(PageViews.TOPIC, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .processValues(progress.watch(records))
        .map((page, json) -> KeyValue.pair(userId.read(json), nothing))
        .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()))
        .processValues(progress.watch(records))
        .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
        .count(Materialized.as(VIEW));
    return VIEW;
  }
}
