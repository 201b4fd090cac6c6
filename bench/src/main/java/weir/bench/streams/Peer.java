package weir.bench.streams;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;
import weir.bench.Engine;
import weir.bench.Memory;
import weir.bench.workload.Workload;

/**
 * Runs one workload in Kafka Streams and writes an {@link Engine.Run} as JSON.
 *
 * <p>The clock starts when every thread has its tasks, and stops when the group's committed offsets
 * cover the input and the repartition topics.
 */
public final class Peer {
  private final Progress progress = new Progress();
  private final Gate gate = new Gate();
  private final Properties settings;
  private final String store;
  private final KafkaStreams streams;

  private Peer(Workload workload, Properties settings) {
    this.settings = settings;
    StreamsBuilder builder = new StreamsBuilder();
    store = workload.topology(builder, progress);
    streams = new KafkaStreams(builder.build(settings), settings, gate);
  }

  /** Takes WORKLOAD RECORDS USERS RESULT-FILE, then any settings as KEY=VALUE. */
  public static void main(String[] arguments) throws Exception {
    Workload workload =
        Workload.all(Integer.parseInt(arguments[1]), Integer.parseInt(arguments[2])).stream()
            .filter(candidate -> candidate.name().equals(arguments[0]))
            .findFirst()
            .orElseThrow();
    Properties settings = Tuning.settings();
    for (String setting : List.of(arguments).subList(4, arguments.length)) {
      String[] pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    new ObjectMapper().writeValue(new File(arguments[3]), new Peer(workload, settings).run());
  }

  private Engine.Run run() throws Exception {
    Object brokers = settings.get("bootstrap.servers");
    try (streams;
        Admin admin = Admin.create(Map.of("bootstrap.servers", brokers))) {
      streams.start();
      while (!assigned()) {
        pause(streams.state().isRunningOrRebalancing());
      }
      // Also connects to the coordinator before the clock starts.
      committed(admin);

      long start = System.nanoTime();
      gate.open();
      while (!progress.allRead() || !committed(admin)) {
        // After a rebalance records are read twice, and the time would not be the peer's best.
        pause(streams.state() == KafkaStreams.State.RUNNING);
      }
      double seconds = (System.nanoTime() - start) / 1e9;
      return new Engine.Run(seconds, Memory.peakRssMib(ProcessHandle.current().pid()), answer());
    }
  }

  private boolean assigned() {
    return streams.state() == KafkaStreams.State.RUNNING
        && streams.metadataForLocalThreads().stream().noneMatch(t -> t.activeTasks().isEmpty());
  }

  private boolean committed(Admin admin) throws ExecutionException, InterruptedException {
    String group = settings.getProperty("application.id");
    return progress.coveredBy(
        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get());
  }

  private void pause(boolean healthy) throws InterruptedException {
    if (!healthy) {
      throw new IllegalStateException("Kafka Streams is " + streams.state());
    }
    Thread.sleep(10);
  }

  private Map<String, String> answer() {
    ReadOnlyKeyValueStore<Object, Object> table =
        streams.store(
            StoreQueryParameters.fromNameAndType(store, QueryableStoreTypes.keyValueStore()));
    Map<String, String> answer = new HashMap<>();
    try (KeyValueIterator<Object, Object> rows = table.all()) {
      rows.forEachRemaining(row -> answer.put(row.key.toString(), row.value.toString()));
    }
    return answer;
  }
}
