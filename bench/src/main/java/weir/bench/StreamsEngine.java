package weir.bench;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import weir.bench.streams.Peer;
import weir.bench.workload.Workload;

/** Kafka Streams, run by {@link Peer} in a JVM of its own so that its memory can be told apart. */
record StreamsEngine(Options options) implements Engine {
  /** The throughput collector, and room for the record cache. */
  private static final List<String> JVM_OPTIONS = List.of("-XX:+UseParallelGC", "-Xmx2g");

  @Override
  public String name() {
    return "kafka-streams";
  }

  @Override
  public Run run(Workload workload, String id, Path folder) throws Exception {
    Path result = folder.resolve("result.json");
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(JVM_OPTIONS);
    // RocksDB unpacks its native library there.
    command.add("-Djava.io.tmpdir=" + folder);
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), Peer.class.getName()));
    command.addAll(List.of(workload.name(), "" + options.records, "" + options.users));
    command.add(result.toString());
    command.add("bootstrap.servers=" + options.brokers);
    command.add("application.id=" + id);
    command.add("state.dir=" + folder.resolve("state"));
    command.addAll(options.streamsSettings);

    try (Child peer = new Child(name(), command, folder)) {
      if (!peer.succeeds(1, TimeUnit.HOURS)) {
        throw peer.failure("kafka-streams did not finish");
      }
    }
    return new ObjectMapper().readValue(result.toFile(), Run.class);
  }
}
