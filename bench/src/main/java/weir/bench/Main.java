package weir.bench;

import java.nio.file.Files;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import weir.bench.live.Freshness;
import weir.bench.live.Interference;
import weir.bench.nexmark.Nexmark;
import weir.bench.pull.Pull;
import weir.bench.seed.Ceiling;
import weir.bench.seed.Restore;
import weir.bench.seed.Scaling;
import weir.bench.seed.Seed;

/** Runs the selected measurements of each suite. One suite's failure does not stop the others. */
public final class Main {
  /** What scripts/bench takes to mean that there is something to run. */
  private static final int PROCEED = 10;

  private static final List<Suite> SUITES =
      List.of(
          new Nexmark(),
          new Seed(),
          new Ceiling(),
          new Freshness(),
          new Restore(),
          new Pull(),
          new Scaling(),
          new Interference());

  private Main() {}

  /** See {@link Options#USAGE}. */
  public static void main(String[] arguments) {
    int status = 1;
    try {
      status = run(new Options(arguments));
    } catch (Exception error) {
      complain(error);
    }
    System.exit(status);
  }

  private static int run(Options options) throws Exception {
    List<String> all = SUITES.stream().flatMap(suite -> suite.names().stream()).toList();
    Set<String> selected = select(all, options.names);
    if (options.help) {
      System.out.print(Options.USAGE);
      return 0;
    }
    if (options.list) {
      selected.forEach(System.out::println);
      return 0;
    }
    if (options.chart != null) {
      Chart.make(Report.read(options.output), options.chart);
      return 0;
    }
    if (options.chosen("weir") && !Files.isExecutable(options.weir)) {
      throw new Failure("no binary at " + options.weir + ": run make build");
    }
    Report report = new Report(options.engines.isEmpty() ? options.output : null, all);
    if (options.checkOnly) {
      return PROCEED;
    }

    int status = 0;
    try (Broker broker = new Broker(options.brokers)) {
      for (Suite suite : SUITES) {
        Set<String> own = new LinkedHashSet<>(suite.names());
        own.retainAll(selected);
        try {
          if (!own.isEmpty()) {
            suite.run(own, new Bench(options, broker, report));
          }
        } catch (Exception error) {
          complain(error);
          status = 1;
        }
      }
    }
    return status;
  }

  /** A whole name selects only itself, so that nexmark/q1 is not also nexmark/q10. */
  private static Set<String> select(List<String> all, List<String> wanted) {
    Set<String> selected = new LinkedHashSet<>(wanted.isEmpty() ? all : List.of());
    for (String prefix : wanted) {
      List<String> found = all.stream().filter(name -> name.startsWith(prefix)).toList();
      if (found.isEmpty()) {
        throw new Failure("no name begins with " + prefix + ": see --list");
      }
      selected.addAll(found.contains(prefix) ? List.of(prefix) : found);
    }
    return selected;
  }

  private static void complain(Exception error) {
    if (error instanceof Failure) {
      System.err.println("bench: " + error.getMessage());
    } else {
      error.printStackTrace();
    }
  }
}
