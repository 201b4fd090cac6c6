package weir.bench;

import java.util.List;
import java.util.Set;

/** Measurements that share their input or their peer. */
public interface Suite {
  /** Their names in the options and in bench.json. */
  List<String> names();

  /** Runs those selected, at least one of its own, and adds each to the report once known. */
  void run(Set<String> selected, Bench bench) throws Exception;
}
