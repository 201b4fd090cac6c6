package weir.bench.workload;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.bench.Broker;

/** One payment for each account, out of order: the shortest way to a view with that many keys. */
public record Payments(int accounts) {
  /** Named after its contents. */
  public String topic() {
    return "bench-payments-" + accounts;
  }

  /** The account of a record. */
  public int account(int record) {
    return Draw.scattered(accounts, record);
  }

  /** From 1 to 100. */
  public static int amount(int account) {
    return 1 + Draw.below(100, 1, account);
  }

  /** A hundred accounts to check, from all over the topic. */
  public List<Integer> probes() {
    return IntStream.rangeClosed(1, 100)
        .mapToObj(n -> account((int) ((accounts - 1L) * n / 100)))
        .toList();
  }

  /** Declares the stream, and makes the view totals. */
  public String[] sql() {
    return new String[] {
      "CREATE STREAM payments (account BIGINT, amount INT)"
          + " WITH (kafka_topic = '%s', value_format = 'json')".formatted(topic()),
      "CREATE MATERIALIZED VIEW totals AS"
          + " SELECT account, sum(amount) AS total FROM payments GROUP BY account"
    };
  }

  /** Looks up a key of that view. */
  public static String lookup(Object account) {
    return "SELECT total FROM totals WHERE account = " + account;
  }

  /** Fills its topic. */
  public void fill(Broker broker) {
    String topic = topic();
    broker.fill(
        topic,
        accounts,
        out -> {
          for (int i = 0; i < accounts; i++) {
            String json = "{\"account\":" + account(i) + ",\"amount\":" + amount(account(i)) + "}";
            out.accept(new ProducerRecord<>(topic, i % Broker.PARTITIONS, null, json));
          }
        });
  }
}
