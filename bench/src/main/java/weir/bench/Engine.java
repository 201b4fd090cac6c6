package weir.bench;

import java.nio.file.Path;
import java.util.Map;
import weir.bench.workload.Workload;

/** Weir or one of its peers. */
public interface Engine {
  /**
   * What one run measured, and its result by key.
   *
   * @param seconds from a started, idle engine until all input is durably committed
   * @param peakRssMib the process's peak until then, so not counting the read of the answer
   */
  record Run(double seconds, long peakRssMib, Map<String, String> answer) {}

  /** Its name in the options and in bench.json. */
  String name();

  /** Runs from empty state, naming topics and groups after {@code id}, in a new folder. */
  Run run(Workload workload, String id, Path folder) throws Exception;
}
