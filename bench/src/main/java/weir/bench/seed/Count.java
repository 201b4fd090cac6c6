package weir.bench.seed;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.IntUnaryOperator;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Repartitioned;
import weir.bench.Broker;
import weir.bench.streams.Progress;
import weir.bench.workload.JsonFields;
import weir.bench.workload.PageViews;

/** Counts page views by a column, whose values are a prefix and a number. */
record Count(PageViews views, String column, String prefix, IntUnaryOperator number)
    implements Job {
  static Count byUser(PageViews views) {
    return new Count(views, "user_id", "user_", views::user);
  }

  static Count byCampaign(PageViews views) {
    return new Count(views, "campaign", "c", views::campaign);
  }

  @Override
  public long records() {
    return views.records();
  }

  @Override
  public void fill(Broker broker) {
    views.fill(broker, views.topic());
  }

  @Override
  public List<String> sql(String with) {
    return List.of(
        PageViews.sql(views.topic()),
        "CREATE TABLE counts %s AS SELECT %s, count(*) AS views FROM pageviews GROUP BY %s"
            .formatted(with, column, column));
  }

  @Override
  public KStream<String, String> topology(StreamsBuilder builder, Progress progress) {
    // Only the key crosses the repartition topic. A null value would not be counted.
    byte[] nothing = {};
    JsonFields key = new JsonFields(column);
    return builder.stream(views.topic(), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .processValues(progress.watch(records()))
        .map((page, json) -> KeyValue.pair(key.read(json)[0], nothing))
        .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()))
        .processValues(progress.watch(records()))
        .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
        .count()
        .toStream()
        .mapValues(count -> "{\"views\":" + count + "}");
  }

  @Override
  public boolean upserts() {
    return true;
  }

  @Override
  public JsonFields fields() {
    return new JsonFields("views");
  }

  @Override
  public Set<String> answer() {
    int[] counts = views.countBy(number);
    Set<String> rows = new HashSet<>();
    for (int key = 0; key < counts.length; key++) {
      if (counts[key] > 0) {
        rows.add(prefix + key + "," + counts[key]);
      }
    }
    return rows;
  }
}
