package weir.bench.workload;

import org.apache.kafka.clients.producer.ProducerRecord;
import weir.bench.Broker;

/** A table of customers, and streams of their events. Every customer precedes every event. */
public record Shop(int customers) {
  private static final String[] REGIONS = {"north", "south", "east", "west", "central"};
  private static final String[] CHANNELS = {"web", "mobile", "phone", "store"};

  /** A stream of JSON of about 150 bytes, keyed by the event's id and so not by its customer. */
  public record Events(String name, int records, int customers) {
    /** Named after its contents. */
    public String topic() {
      return "bench-" + name + "-" + records;
    }

    /** Whose event that is, drawn uniformly. */
    public int customer(int record) {
      return Draw.below(customers, name.hashCode(), record);
    }

    /** In cents, and never zero. */
    public int amount(int record) {
      return 1 + Draw.below(50_000, name.hashCode() + 1, record);
    }

    /** Declares the stream. */
    public String sql() {
      return """
          CREATE STREAM %s (id BIGINT, customer_id TEXT, product TEXT, channel TEXT, amount BIGINT,
            currency TEXT, created_at BIGINT) WITH (kafka_topic = '%s', value_format = 'json')"""
          .formatted(name, topic());
    }

    /** Fills its topic. */
    public void fill(Broker broker) {
      String topic = topic();
      broker.fill(
          topic,
          records,
          out -> {
            for (int i = 0; i < records; i++) {
              out.accept(new ProducerRecord<>(topic, null, Draw.START + i, "" + i, json(i)));
            }
          });
    }

    private String json(int i) {
      return "{\"id\":" + i
          + ",\"customer_id\":\"" + key(customer(i))
          + "\",\"product\":\"/products/" + Draw.below(10_000, 1, i)
          + "\",\"channel\":\"" + Draw.among(CHANNELS, 2, i)
          + "\",\"amount\":" + amount(i)
          + ",\"currency\":\"EUR\",\"created_at\":" + (Draw.START + i)
          + "}";
    }
  }

  /** 200,000 customers at size 1. */
  public static Shop of(double size) {
    return new Shop(Math.max(1, (int) (200_000 * size)));
  }

  /** Seven for each customer. */
  public Events orders() {
    return new Events("orders", 7 * customers, customers);
  }

  /** One for each customer, on average. */
  public Events refunds() {
    return new Events("refunds", customers, customers);
  }

  /** One for each customer, on average. */
  public Events tickets() {
    return new Events("tickets", customers, customers);
  }

  /** A customer's key. */
  public static String key(int customer) {
    return "customer_" + customer;
  }

  /** A customer's name. */
  public static String name(int customer) {
    return "Customer " + Integer.toString(Draw.below(Integer.MAX_VALUE, 3, customer), 36);
  }

  /** A customer's region. */
  public static String region(int customer) {
    return Draw.among(REGIONS, 4, customer);
  }

  /** The table's topic. */
  public String topic() {
    return "bench-customers-" + customers;
  }

  /** Declares the table, and so reads it. */
  public String sql() {
    return """
        CREATE TABLE customers (customer TEXT PRIMARY KEY, name TEXT, region TEXT, email TEXT)
          WITH (kafka_topic = '%s', value_format = 'json')"""
        .formatted(topic());
  }

  /** Fills the table's topic. */
  public void fill(Broker broker) {
    broker.fill(
        topic(),
        customers,
        out -> {
          for (int i = 0; i < customers; i++) {
            String json =
                "{\"name\":\"" + name(i)
                    + "\",\"region\":\"" + region(i)
                    + "\",\"email\":\"" + key(i) + "@mail.example\"}";
            out.accept(new ProducerRecord<>(topic(), null, Draw.START - 1, key(i), json));
          }
        });
  }
}
