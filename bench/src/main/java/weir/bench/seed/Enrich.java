package weir.bench.seed;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Repartitioned;
import weir.bench.Broker;
import weir.bench.streams.Progress;
import weir.bench.workload.JsonFields;
import weir.bench.workload.Shop;

/** Gives each order its customer's name and region. */
record Enrich(Shop shop) implements Job {
  private static final JsonFields ORDER = new JsonFields("customer_id", "id", "amount");
  private static final JsonFields CUSTOMER = new JsonFields("name", "region");

  @Override
  public long records() {
    return shop.customers() + shop.orders().records();
  }

  @Override
  public void fill(Broker broker) {
    shop.fill(broker);
    shop.orders().fill(broker);
  }

  @Override
  public List<String> sql(String with) {
    return List.of(
        shop.sql(),
        shop.orders().sql(),
        """
        CREATE STREAM enriched %s AS SELECT customer_id, id, amount, name, region
          FROM orders JOIN customers ON customer_id = customer"""
            .formatted(with));
  }

  @Override
  public KStream<String, String> topology(StreamsBuilder builder, Progress progress) {
    Shop.Events orders = shop.orders();
    return builder.stream(orders.topic(), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .processValues(progress.watch(orders.records()))
        .map((id, json) -> byCustomer(ORDER.read(json)))
        .repartition(Repartitioned.with(Serdes.String(), Serdes.String()))
        .processValues(progress.watch(orders.records()))
        .join(
            builder.table(shop.topic(), Consumed.with(Serdes.String(), Serdes.ByteArray())),
            Enrich::withCustomer);
  }

  /** Only the fields in use cross the repartition topic, already as the output's JSON. */
  private static KeyValue<String, String> byCustomer(String[] order) {
    return KeyValue.pair(order[0], "\"id\":" + order[1] + ",\"amount\":" + order[2]);
  }

  /** The JSON object of these fields and the customer's. */
  static String withCustomer(String fields, byte[] json) {
    String[] customer = CUSTOMER.read(json);
    return "{" + fields + ",\"name\":\"" + customer[0] + "\",\"region\":\"" + customer[1] + "\"}";
  }

  @Override
  public boolean upserts() {
    return false;
  }

  @Override
  public JsonFields fields() {
    return new JsonFields("id", "amount", "name", "region");
  }

  @Override
  public Set<String> answer() {
    Shop.Events orders = shop.orders();
    Set<String> rows = new HashSet<>();
    for (int i = 0; i < orders.records(); i++) {
      int customer = orders.customer(i);
      String order = Shop.key(customer) + "," + i + "," + orders.amount(i);
      rows.add(order + "," + Shop.name(customer) + "," + Shop.region(customer));
    }
    return rows;
  }
}
