package weir.bench.seed;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorSupplier;
import weir.bench.Broker;
import weir.bench.streams.Progress;
import weir.bench.workload.JsonFields;
import weir.bench.workload.Shop;

/** Sums each customer's orders, refunds and tickets in one row, and joins that to the customer. */
record Customer360(Shop shop) implements Job {
  private static final JsonFields EVENT = new JsonFields("customer_id", "amount");

  // The places of a customer's totals.
  private static final int ORDERS = 0;
  private static final int SPENT = 1;
  private static final int REFUNDED = 2;
  private static final int TICKETS = 3;

  private List<Shop.Events> streams() {
    return List.of(shop.orders(), shop.refunds(), shop.tickets());
  }

  @Override
  public long records() {
    return shop.customers() + streams().stream().mapToLong(Shop.Events::records).sum();
  }

  @Override
  public void fill(Broker broker) {
    shop.fill(broker);
    streams().forEach(events -> events.fill(broker));
  }

  @Override
  public List<String> sql(String with) {
    List<String> statements = new ArrayList<>(List.of(shop.sql()));
    streams().forEach(events -> statements.add(events.sql()));
    statements.add(
        """
        CREATE MATERIALIZED VIEW activity AS
          SELECT customer_id, sum(orders) AS orders, sum(spent)::bigint AS spent,
            sum(refunded)::bigint AS refunded, sum(tickets) AS tickets
          FROM (
            SELECT customer_id, 1 AS orders, amount AS spent, 0 AS refunded, 0 AS tickets
              FROM orders
            UNION ALL SELECT customer_id, 0, 0, amount, 0 FROM refunds
            UNION ALL SELECT customer_id, 0, 0, 0, 1 FROM tickets
          ) events GROUP BY customer_id""");
    statements.add(
        """
        CREATE TABLE customer360 %s AS
          SELECT customer_id, orders, spent, refunded, tickets, name, region
          FROM activity JOIN customers ON customer_id = customer"""
            .formatted(with));
    return statements;
  }

  @Override
  public KStream<String, String> topology(StreamsBuilder builder, Progress progress) {
    // Watched together, so that the three ask for one commit and not for three.
    long events = records() - shop.customers();
    FixedKeyProcessorSupplier<byte[], byte[], byte[]> sources = progress.watch(events);
    FixedKeyProcessorSupplier<String, Long, Long> regrouped = progress.watch(events);
    List<KGroupedStream<String, Long>> amounts = new ArrayList<>();
    for (Shop.Events stream : streams()) {
      amounts.add(
          builder.stream(stream.topic(), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
              .processValues(sources)
              .mapValues(json -> EVENT.read(json))
              .map((id, event) -> KeyValue.pair(event[0], Long.parseLong(event[1])))
              .repartition(Repartitioned.with(Serdes.String(), Serdes.Long()))
              .processValues(regrouped)
              .groupByKey(Grouped.with(Serdes.String(), Serdes.Long())));
    }
    // A cogroup keeps one store, where three aggregates would need two more joins.
    return amounts
        .get(0)
        .<byte[]>cogroup((key, amount, totals) -> add(add(totals, ORDERS, 1), SPENT, amount))
        .cogroup(amounts.get(1), (key, amount, totals) -> add(totals, REFUNDED, amount))
        .cogroup(amounts.get(2), (key, amount, totals) -> add(totals, TICKETS, 1))
        .aggregate(() -> new byte[32], Materialized.with(Serdes.String(), Serdes.ByteArray()))
        .join(
            builder.table(shop.topic(), Consumed.with(Serdes.String(), Serdes.ByteArray())),
            (totals, customer) -> Enrich.withCustomer(json(totals), customer))
        .toStream();
  }

  private static byte[] add(byte[] totals, int place, long amount) {
    ByteBuffer sums = ByteBuffer.wrap(totals.clone());
    return sums.putLong(8 * place, sums.getLong(8 * place) + amount).array();
  }

  private static String json(byte[] totals) {
    ByteBuffer sums = ByteBuffer.wrap(totals);
    return "\"orders\":" + sums.getLong()
        + ",\"spent\":" + sums.getLong()
        + ",\"refunded\":" + sums.getLong()
        + ",\"tickets\":" + sums.getLong();
  }

  @Override
  public boolean upserts() {
    return true;
  }

  @Override
  public JsonFields fields() {
    return new JsonFields("orders", "spent", "refunded", "tickets", "name", "region");
  }

  @Override
  public Set<String> answer() {
    long[][] totals = new long[shop.customers()][4];
    Shop.Events orders = shop.orders();
    for (int i = 0; i < orders.records(); i++) {
      totals[orders.customer(i)][ORDERS]++;
      totals[orders.customer(i)][SPENT] += orders.amount(i);
    }
    for (int i = 0; i < shop.refunds().records(); i++) {
      totals[shop.refunds().customer(i)][REFUNDED] += shop.refunds().amount(i);
    }
    for (int i = 0; i < shop.tickets().records(); i++) {
      totals[shop.tickets().customer(i)][TICKETS]++;
    }
    Set<String> rows = new HashSet<>();
    for (int i = 0; i < totals.length; i++) {
      long[] sums = totals[i];
      if (sums[ORDERS] + sums[REFUNDED] + sums[TICKETS] > 0) {
        String figures = sums[0] + "," + sums[1] + "," + sums[2] + "," + sums[3];
        rows.add(String.join(",", Shop.key(i), figures, Shop.name(i), Shop.region(i)));
      }
    }
    return rows;
  }
}
