package weir.bench.seed;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import weir.bench.Bench;
import weir.bench.Broker;
import weir.bench.Child;
import weir.bench.Failure;
import weir.bench.Scratch;
import weir.bench.WeirServer;
import weir.bench.streams.Progress;
import weir.bench.workload.JsonFields;
import weir.bench.workload.PageViews;
import weir.bench.workload.Shop;

/** A query from topics to a topic: its input, its right answer, and its form in each engine. */
public interface Job {
  /** What one run measured. */
  record Run(double recordsPerSecond, double peakRssMib) {}

  /** The job of that name in bench.json. */
  static Job named(String name, double size) {
    return switch (name) {
      case "seed/count" -> Count.byUser(PageViews.of(size));
      case "seed/enrich" -> new Enrich(Shop.of(size));
      case "seed/customer360" -> new Customer360(Shop.of(size));
      default -> throw new IllegalArgumentException(name);
    };
  }

  /** The topic that a run of that name writes. */
  static String sink(String id) {
    return id + "-out";
  }

  /** How many records it reads, from all its topics. */
  long records();

  /** Fills its input topics. */
  void fill(Broker broker);

  /** Weir's statements, which are all timed. The last has the given WITH clause. */
  List<String> sql(String with);

  /**
   * The job for Kafka Streams, up to its JSON output. Every stream read, from a repartition topic
   * too, must pass through {@link Progress#watch}.
   */
  KStream<String, String> topology(StreamsBuilder builder, Progress progress);

  /** Whether a record of the output replaces the earlier ones of its key. */
  boolean upserts();

  /** The fields of the output's values. */
  JsonFields fields();

  /** The right rows: each a key and those fields, with commas between. */
  Set<String> answer();

  /** Runs it on a new server, and checks its output. */
  default Run inWeir(Bench bench) throws Exception {
    try (Scratch scratch = bench.scratch()) {
      String sink = sink(scratch.id());
      bench.broker.create(sink);
      String with =
          "WITH (kafka_topic = '%s', key_format = 'kafka', value_format = 'json')".formatted(sink);
      try (WeirServer weir = bench.weir(scratch)) {
        double seconds = weir.execute(sql(with).toArray(String[]::new));
        Run run = new Run(records() / seconds, Child.peakRssMib(weir.process.pid()));
        // At once, so that output that came after the clock stopped would be missed.
        check("weir", bench.broker, sink);
        return run;
      }
    }
  }

  /** Engines that each equal the generator's answer also equal one another. */
  default void check(String engine, Broker broker, String sink) {
    Map<String, String> rows = new HashMap<>();
    JsonFields fields = fields();
    broker.read(
        Broker.partitions(sink),
        record -> {
          String key = new String(record.key(), UTF_8);
          if (record.value() == null) {
            throw new Failure(engine + " deleted " + key);
          }
          String row = key + "," + String.join(",", fields.read(record.value()));
          if (rows.put(upserts() ? key : row, row) != null && !upserts()) {
            throw new Failure(engine + " wrote " + row + " twice");
          }
        });
    Set<String> missing = answer();
    for (String row : rows.values()) {
      if (!missing.remove(row)) {
        throw new Failure(engine + " wrote the wrong row " + row);
      }
    }
    if (!missing.isEmpty()) {
      throw new Failure(
          "%s lacks %d rows, such as %s"
              .formatted(engine, missing.size(), missing.iterator().next()));
    }
  }
}
