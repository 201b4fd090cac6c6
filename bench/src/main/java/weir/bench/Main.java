package weir.bench;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Function;
import java.util.stream.Stream;
import weir.bench.workload.Workload;

/** Runs each workload on each engine in turn, and counts a run only if its answer is right. */
public final class Main {
  private Main() {}

  /** See {@link Options#USAGE}. */
  public static void main(String[] arguments) throws Exception {
    try {
      run(new Options(arguments));
    } catch (Failure failure) {
      System.err.println("bench: " + failure.getMessage());
      System.exit(1);
    }
  }

  private static void run(Options options) throws Exception {
    if (options.help) {
      System.out.print(Options.USAGE);
      return;
    }
    List<Workload> workloads =
        select(Workload.all(options.records, options.users), Workload::name, options.workload);
    Engine weir = new WeirEngine(options);
    List<Engine> engines =
        select(List.of(weir, new StreamsEngine(options)), Engine::name, options.engine);
    if (engines.contains(weir) && !Files.isExecutable(options.weir)) {
      throw new Failure("no binary at " + options.weir + ": run make build");
    }
    if (options.checkOnly) {
      return;
    }

    Report report = new Report();
    try (Broker broker = new Broker(options.brokers)) {
      for (Workload workload : workloads) {
        measure(workload, engines, options, broker, report);
      }
    }
    report.print();
    if (engines.size() > 1) {
      report.write(options.output);
    }
  }

  private static void measure(
      Workload workload, List<Engine> engines, Options options, Broker broker, Report report)
      throws Exception {
    System.out.printf("%s: producing %,d records%n", workload.name(), workload.records());
    Map<String, String> expected = broker.fill(workload);
    Set<String> inputs = broker.topics();
    for (int round = 0; round < options.runs; round++) {
      for (Engine engine : engines) {
        String id = "bench" + UUID.randomUUID().toString().substring(0, 8);
        Path folder = Files.createDirectory(options.scratch.resolve(id));
        Engine.Run run = engine.run(workload, id, folder);
        check(engine, run.answer(), expected);
        report.add(workload, engine, run);
        broker.deleteTopicsExcept(inputs);
        delete(folder);
      }
    }
    broker.deleteTopicsExcept(Set.of());
  }

  /** Engines that each equal the generator's answer also equal one another. */
  private static void check(Engine engine, Map<String, String> got, Map<String, String> expected) {
    expected.forEach(
        (key, value) -> {
          if (!value.equals(got.get(key))) {
            throw new Failure(
                "%s has %s for %s, not %s".formatted(engine.name(), got.get(key), key, value));
          }
        });
    if (got.size() != expected.size()) {
      throw new Failure(
          "%s has %d rows, not %d".formatted(engine.name(), got.size(), expected.size()));
    }
  }

  private static <T> List<T> select(List<T> all, Function<T, String> name, String wanted) {
    List<T> chosen =
        all.stream().filter(t -> wanted == null || wanted.equals(name.apply(t))).toList();
    if (chosen.isEmpty()) {
      throw new Failure(wanted + " is not one of " + all.stream().map(name).toList());
    }
    return chosen;
  }

  private static void delete(Path folder) throws IOException {
    try (Stream<Path> paths = Files.walk(folder)) {
      paths.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
    }
  }
}
