package weir.bench.nexmark;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import weir.bench.Child;
import weir.bench.Options;

/** Flink, in one JVM for all runs so that it stays warm. Its side of this is in bench/flink. */
final class Flink implements AutoCloseable {
  static final String NAME = "flink";

  /** The time that a job took, and its result if that was kept. */
  record Outcome(double seconds, List<List<String>> rows) {}

  private record Job(List<String> tables, String query, boolean keep) {}

  /** The heap of the planner and the job manager, which a real cluster would run elsewhere. */
  private static final int COORDINATOR_MIB = 1024;

  private static final ObjectMapper JSON = new ObjectMapper();

  private final String brokers;
  private final Path folder;
  private final Child process;

  Flink(Options options, Path folder) throws IOException, InterruptedException {
    this.brokers = options.brokers;
    this.folder = folder;
    int heapMib = options.memoryMib / 2 + COORDINATOR_MIB;
    List<String> command =
        List.of(
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "-XX:+UseParallelGC",
            "-Xms" + heapMib + "m",
            "-Xmx" + heapMib + "m",
            "-Djava.io.tmpdir=" + folder,
            "-cp",
            build(folder),
            "weir.bench.flink.Peer",
            folder.toString(),
            "" + options.memoryMib);
    process = new Child(NAME, command, folder);
  }

  /** Returns the class path. Building here means that no other measurement downloads Flink. */
  private static String build(Path folder) throws IOException, InterruptedException {
    Path root = Path.of(System.getProperty("weir.root"));
    String pom = root.resolve("bench/flink/pom.xml").toString();
    Path jars = folder.resolve("jars");
    List<String> command =
        List.of(
            "mvn", "-B", "-q", "-f", pom, "compile", "dependency:build-classpath",
            "-Dmdep.outputFile=" + jars);
    try (Child maven = new Child("maven", command, folder)) {
      maven.finish();
    }
    return root.resolve("target/bench-flink/classes") + ":" + Files.readString(jars);
  }

  Outcome run(String query, Events input, boolean keep) throws IOException, InterruptedException {
    Path draft = folder.resolve("job.draft");
    Job job = new Job(Sql.tables(NAME, input, brokers), Sql.read(query, NAME), keep);
    JSON.writeValue(draft.toFile(), job);
    Files.move(draft, folder.resolve("job.json"), StandardCopyOption.ATOMIC_MOVE);

    Path answer = folder.resolve("outcome.json");
    Instant deadline = Instant.now().plus(Duration.ofHours(1));
    while (!Files.exists(answer)) {
      if (!process.alive() || Instant.now().isAfter(deadline)) {
        throw process.failure("flink did not finish " + query);
      }
      Thread.sleep(50);
    }
    Outcome outcome = JSON.readValue(answer.toFile(), Outcome.class);
    Files.delete(answer);
    return outcome;
  }

  @Override
  public void close() {
    process.close();
  }
}
