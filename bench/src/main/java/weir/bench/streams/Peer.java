package weir.bench.streams;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;
import weir.bench.Child;
import weir.bench.Failure;
import weir.bench.Scratch;
import weir.bench.seed.Job;
import weir.bench.workload.Payments;

/** The process that serves the requests of {@link Streams}, each as an application of its own. */
public final class Peer {
  static final String STORE = "totals";
  private static final Path STATE = Path.of("state");
  private static final Produced<String, String> TEXT =
      Produced.with(Serdes.String(), Serdes.String());

  private final Properties settings = new Properties();
  private final StreamsBuilder builder = new StreamsBuilder();
  private final String id;
  private KafkaStreams streams;

  private Peer(String id, String[] given) {
    this.id = id;
    for (String setting : given) {
      String[] pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    settings.put("application.id", id);
    settings.put("state.dir", STATE.toString());
  }

  /** Takes the settings, as KEY=VALUE. */
  public static void main(String[] arguments) {
    Child.serve(
        request -> {
          String[] words = request.split(" ");
          Peer peer = new Peer(words[1], arguments);
          return switch (words[0]) {
            case "job" -> peer.job(Job.named(words[2], Double.parseDouble(words[3])));
            case "restore" -> peer.restore(new Payments(Integer.parseInt(words[2])));
            default -> peer.live();
          };
        });
  }

  /** From when every thread has its tasks, until the committed offsets cover all that it reads. */
  private String job(Job job) throws Exception {
    Progress progress = new Progress();
    Gate gate = new Gate();
    job.topology(builder, progress).to(Job.sink(id), TEXT);
    streams = new KafkaStreams(builder.build(settings), settings, gate);
    forgetEarlierRuns();
    String figures;
    try (Admin admin =
        Admin.create(Map.of("bootstrap.servers", settings.get("bootstrap.servers")))) {
      start();
      // Also connects to the coordinator before the clock starts.
      committed(progress, admin);

      long start = System.nanoTime();
      gate.open();
      while (!progress.allRead() || !committed(progress, admin)) {
        // After a rebalance records are read twice, and the time would not be the peer's best.
        pause(streams.state() == KafkaStreams.State.RUNNING);
      }
      double rate = job.records() * 1e9 / (System.nanoTime() - start);
      figures = rate + " " + Child.peakRssMib(ProcessHandle.current().pid());
    }
    stop();
    return figures;
  }

  /** Collects their garbage, and has Linux start the peak of resident memory anew. */
  private static void forgetEarlierRuns() throws Exception {
    System.gc();
    Path control = Path.of("/proc/self/clear_refs");
    if (Files.isWritable(control)) {
      Files.writeString(control, "5");
    }
  }

  /** From when the first store starts to restore, and so after joining, until a right answer. */
  private double restore(Payments payments) throws Exception {
    builder.stream(id, Consumed.with(Serdes.Long(), Serdes.Long()))
        .groupByKey()
        .reduce(Long::sum, Materialized.as(STORE));
    streams = new KafkaStreams(builder.build(settings), settings);
    Restored restored = new Restored();
    streams.setGlobalStateRestoreListener(restored);
    start();
    ReadOnlyKeyValueStore<Long, Long> totals =
        streams.store(
            StoreQueryParameters.fromNameAndType(STORE, QueryableStoreTypes.keyValueStore()));
    double seconds = 0;
    for (int account : payments.probes()) {
      Long total = totals.get((long) account);
      if (total == null || total != Payments.amount(account)) {
        throw new Failure("account " + account + " was restored as " + total);
      }
      seconds = seconds > 0 ? seconds : (System.nanoTime() - restored.start.get()) / 1e9;
    }
    if (restored.records.get() != payments.accounts()) {
      throw new Failure("it restored " + restored.records + " records");
    }
    stop();
    return seconds;
  }

  private String live() throws InterruptedException {
    // The defaults of exactly-once, which favour latency.
    settings.remove("commit.interval.ms");
    settings.remove("consumer.fetch.max.wait.ms");
    builder.stream(id, Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .groupByKey()
        .count()
        .toStream()
        .mapValues(count -> "{\"views\":" + count + "}")
        .to(Job.sink(id), TEXT);
    streams = new KafkaStreams(builder.build(settings), settings);
    start();
    return "running";
  }

  private void start() throws InterruptedException {
    streams.start();
    while (streams.state() != KafkaStreams.State.RUNNING
        || streams.metadataForLocalThreads().stream().anyMatch(t -> t.activeTasks().isEmpty())) {
      pause(streams.state().isRunningOrRebalancing());
    }
  }

  private void stop() throws Exception {
    // Otherwise the next application of this name would wait out the session.
    streams.close(
        CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    Scratch.delete(STATE);
  }

  private boolean committed(Progress progress, Admin admin)
      throws ExecutionException, InterruptedException {
    return progress.coveredBy(
        admin.listConsumerGroupOffsets(id).partitionsToOffsetAndMetadata().get());
  }

  private void pause(boolean healthy) throws InterruptedException {
    if (!healthy) {
      throw new Failure("Kafka Streams is " + streams.state());
    }
    Thread.sleep(10);
  }

  /** When restoring began, and how much it has read. */
  private static final class Restored implements StateRestoreListener {
    final AtomicLong start = new AtomicLong();
    final AtomicLong records = new AtomicLong();

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long from, long to) {
      start.compareAndSet(0, System.nanoTime());
    }

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long count) {
      records.addAndGet(count);
    }

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long total) {}
  }
}
