package weir.bench.flink;

import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;

/** Flink's settings: durable and exactly-once, as Weir is, and otherwise for throughput. */
final class Tuning {
  static final int PARALLELISM = Runtime.getRuntime().availableProcessors();

  private Tuning() {}

  /** Splits the memory as Flink does by default. The other half is the heap. */
  static Configuration of(Path folder, int memoryMib) {
    Configuration settings = new Configuration();
    settings.setString("execution.runtime-mode", "streaming");
    settings.setString("parallelism.default", "" + PARALLELISM);
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("restart-strategy.type", "none");

    settings.setString("state.backend.type", "rocksdb");
    settings.setString("taskmanager.memory.managed.size", memoryMib * 4 / 10 + "m");
    settings.setString("taskmanager.memory.network.min", memoryMib / 10 + "m");
    settings.setString("taskmanager.memory.network.max", memoryMib / 10 + "m");
    settings.setString("io.tmp.dirs", folder.toString());

    // A job also takes a checkpoint as soon as its input ends, so a long interval adds no wait.
    settings.setString("execution.checkpointing.interval", "3 min");
    settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
    settings.setString("execution.checkpointing.incremental", "true");
    settings.setString("execution.checkpointing.dir", "" + folder.resolve("checkpoints").toUri());

    settings.setString("table.exec.mini-batch.enabled", "true");
    settings.setString("table.exec.mini-batch.allow-latency", "2 s");
    settings.setString("table.exec.mini-batch.size", "50000");
    settings.setString("table.optimizer.agg-phase-strategy", "TWO_PHASE");
    settings.setString("table.optimizer.distinct-agg.split.enabled", "true");
    settings.setString("table.local-time-zone", "UTC");

    settings.setString("jobmanager.bind-host", "127.0.0.1");
    settings.setString("taskmanager.bind-host", "127.0.0.1");
    settings.setString("rest.bind-address", "127.0.0.1");
    settings.setString("rest.bind-port", "0");
    return settings;
  }
}
