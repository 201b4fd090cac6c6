package weir.bench.live;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import weir.bench.Bench;
import weir.bench.Broker;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.seed.Job;
import weir.bench.streams.Streams;
import weir.bench.workload.JsonFields;

/** The delay from producing an event to seeing its committed effect, against Kafka Streams'. */
public final class Freshness implements Suite {
  private static final JsonFields VIEWS = new JsonFields("views");

  @Override
  public List<String> names() {
    return List.of("freshness_p99");
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    AtomicBoolean done = new AtomicBoolean();
    // The broker is a JVM too, and compiles its paths anew for each engine's requests.
    double warmUp = bench.options.quick ? 2 : 15;
    try (LiveView view = bench.options.chosen("weir") ? new LiveView(bench) : null;
        Scratch scratch = bench.scratch();
        Traffic traffic = new Traffic(bench.broker, scratch.id());
        Streams streams = new Streams(bench)) {
      String sink = Job.sink(scratch.id());
      Thread reader = new Thread(() -> read(bench.broker, sink, traffic, done));
      try {
        if (bench.options.chosen(Streams.NAME)) {
          bench.broker.create(sink);
          streams.live(scratch.id());
          reader.start();
          warm(traffic, warmUp);
        }
        if (view != null) {
          warm(view.traffic, warmUp);
        }
        bench.compare(
            "freshness_p99",
            Streams.NAME,
            "ms",
            false,
            () -> measure(view.traffic, bench),
            () -> measure(traffic, bench));
      } finally {
        done.set(true);
        reader.join();
      }
    }
  }

  /** How long one run of a live measurement lasts. */
  static double seconds(Bench bench) {
    return Math.max(1, 4 * bench.options.size);
  }

  static void warm(Traffic traffic, double seconds) throws Exception {
    traffic.window(Traffic.RATE, Traffic.after(seconds));
  }

  static double measure(Traffic traffic, Bench bench) throws Exception {
    return traffic.window(Traffic.RATE, Traffic.after(seconds(bench)));
  }

  private static void read(Broker broker, String sink, Traffic traffic, AtomicBoolean done) {
    try (KafkaConsumer<byte[], byte[]> consumer = broker.consumer(Broker.partitions(sink))) {
      while (!done.get()) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(200))) {
          int user = Integer.parseInt(new String(record.key(), UTF_8));
          traffic.seen(user, Integer.parseInt(VIEWS.read(record.value())[0]));
        }
      }
    } catch (RuntimeException error) {
      traffic.fail(error);
    }
  }
}
