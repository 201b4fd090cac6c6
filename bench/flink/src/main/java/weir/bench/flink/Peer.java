package weir.bench.flink;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.checkpoint.CompletedCheckpointStats;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionGraph;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * One Flink cluster, which runs each job.json that appears in its folder and answers with an
 * outcome.json. It exits when a job fails.
 */
public final class Peer {
  /** Statements that declare tables, a query on them, and whether to keep the query's result. */
  private record Job(List<String> tables, String query, boolean keep) {}

  private record Outcome(double seconds, List<List<String>> rows) {}

  private Peer() {}

  /** Takes its folder, and its memory in MiB. */
  public static void main(String[] arguments) {
    try {
      Path folder = Path.of(arguments[0]);
      serve(folder, Tuning.of(folder, Integer.parseInt(arguments[1])));
    } catch (Throwable error) {
      error.printStackTrace();
      // The cluster's threads would keep the JVM alive.
      System.exit(1);
    }
  }

  private static void serve(Path folder, Configuration settings) throws Exception {
    MiniCluster cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(Tuning.PARALLELISM)
                .setCommonBindAddress("127.0.0.1")
                .build());
    cluster.start();
    ObjectMapper json = new ObjectMapper();
    Path request = folder.resolve("job.json");
    Path draft = folder.resolve("outcome.draft");
    while (true) {
      while (!Files.exists(request)) {
        Thread.sleep(50);
      }
      JobGraph job = plan(json.readValue(request.toFile(), Job.class), settings);
      Files.delete(request);
      cluster.executeJobBlocking(job);
      double seconds = seconds(cluster.getArchivedExecutionGraph(job.getJobID()).get());
      json.writeValue(draft.toFile(), new Outcome(seconds, Fold.take()));
      Files.move(draft, folder.resolve("outcome.json"), StandardCopyOption.ATOMIC_MOVE);
    }
  }

  private static JobGraph plan(Job job, Configuration settings) {
    StreamExecutionEnvironment streams = new StreamExecutionEnvironment(settings);
    StreamTableEnvironment sql = StreamTableEnvironment.create(streams);
    job.tables().forEach(sql::executeSql);
    Table result = sql.sqlQuery(job.query());
    if (job.keep()) {
      sql.toChangelogStream(result).sinkTo(new Fold());
    } else {
      TableDescriptor blackhole = TableDescriptor.forConnector("blackhole").build();
      sql.createStatementSet().add(result.insertInto(blackhole)).attachAsDataStream();
    }
    return streams.getStreamGraph().getJobGraph();
  }

  /** From when the last task began to run until the last checkpoint was complete. */
  private static double seconds(AccessExecutionGraph job) {
    long start = 0;
    for (AccessExecutionVertex task : job.getAllExecutionVertices()) {
      start = Math.max(start, task.getStateTimestamp(ExecutionState.RUNNING));
    }
    CompletedCheckpointStats last =
        job.getCheckpointStatsSnapshot().getHistory().getLatestCompletedCheckpoint();
    return (last.getLatestAckTimestamp() - start) / 1e3;
  }
}
