package weir.bench.streams;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.LongSerializer;
import weir.bench.Bench;
import weir.bench.Child;
import weir.bench.Options;
import weir.bench.Scratch;
import weir.bench.seed.Job;
import weir.bench.workload.Payments;

/**
 * Kafka Streams, run by {@link Peer} in a JVM of its own. That starts at the first request and
 * serves them all, so that it stays warm.
 */
public final class Streams implements AutoCloseable {
  public static final String NAME = "kafka-streams";

  private final Bench bench;
  private final Scratch scratch;
  private Child peer;

  /** Starts no process yet. */
  public Streams(Bench bench) throws IOException {
    this.bench = bench;
    scratch = bench.scratch();
  }

  /** Runs a job from empty state, as the application {@code id}. */
  public Job.Run job(String name, double size, String id) throws Exception {
    String[] figures = ask("job", id, name, "" + size).split(" ");
    return new Job.Run(Double.parseDouble(figures[0]), Double.parseDouble(figures[1]));
  }

  /** Starts counting the records of each key of the topic {@code id}, until it is closed. */
  public void live(String id) throws Exception {
    ask("live", id);
  }

  /**
   * The seconds that restoring the payments' totals takes. Their changelog is written here, just as
   * compaction would leave it, since computing it would take minutes.
   */
  public double restore(Payments payments) throws Exception {
    String id = "bench-restore-" + payments.accounts();
    String changelog = id + "-" + Peer.STORE + "-changelog";
    bench.broker.fill(id, 0, out -> {});
    bench.broker.fill(
        changelog,
        payments.accounts(),
        new LongSerializer(),
        out -> {
          for (int i = 0; i < payments.accounts(); i++) {
            int account = payments.account(i);
            long total = Payments.amount(account);
            out.accept(new ProducerRecord<>(changelog, (long) account, total));
          }
        });
    return Double.parseDouble(ask("restore", id, "" + payments.accounts()));
  }

  private String ask(String... request) throws Exception {
    if (peer == null) {
      Options options = bench.options;
      List<String> jvm =
          List.of(
              "-XX:+UseParallelGC",
              "-Xmx" + Tuning.heapMib(options.memoryMib) + "m",
              // RocksDB unpacks its native library there.
              "-Djava.io.tmpdir=" + scratch.folder());
      List<String> settings = new ArrayList<>(List.of("bootstrap.servers=" + options.brokers));
      Tuning.settings(options).forEach((key, value) -> settings.add(key + "=" + value));
      settings.addAll(options.streamsSettings);
      peer = new Child(NAME, Child.java(Peer.class, jvm, settings), scratch.folder());
    }
    return peer.ask(String.join(" ", request));
  }

  @Override
  public void close() throws IOException {
    if (peer != null) {
      peer.close();
    }
    scratch.close();
  }
}
