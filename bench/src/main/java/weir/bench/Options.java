package weir.bench;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;

/** The command line. */
final class Options {
  static final String USAGE =
      """
      usage: scripts/bench [OPTION]...
        --workload NAME      run only this workload
        --engine NAME        run only weir or kafka-streams, and write no bench.json
        --records N          input records (10000000)
        --users N            distinct users (1000000)
        --runs N             runs of each engine, of which the median counts (3)
        --weir-arg ARG       one more argument for `weir serve`; may be repeated
        --streams KEY=VALUE  override a Kafka Streams setting; may be repeated
        --output FILE        where to write the results (target/bench.json)
      """;

  final List<String> weirArguments = new ArrayList<>();
  final List<String> streamsSettings = new ArrayList<>();
  String workload;
  String engine;
  int records = 10_000_000;
  int users = 1_000_000;
  int runs = 3;
  boolean help;

  // Given by scripts/bench.
  boolean checkOnly;
  String brokers;
  Path scratch;
  Path weir;
  Path output;

  Options(String[] arguments) {
    Iterator<String> rest = List.of(arguments).iterator();
    while (rest.hasNext()) {
      String name = rest.next();
      switch (name) {
        case "--workload" -> workload = value(name, rest);
        case "--engine" -> engine = value(name, rest);
        case "--records" -> records = count(name, rest);
        case "--users" -> users = count(name, rest);
        case "--runs" -> runs = count(name, rest);
        case "--weir-arg" -> weirArguments.add(value(name, rest));
        case "--streams" -> streamsSettings.add(matching(name, rest, ".+=.*", "KEY=VALUE"));
        case "--output" -> output = Path.of(value(name, rest));
        case "--help" -> help = true;
        case "--check" -> checkOnly = true;
        case "--brokers" -> brokers = value(name, rest);
        case "--scratch" -> scratch = Path.of(value(name, rest));
        case "--weir" -> weir = Path.of(value(name, rest)).toAbsolutePath();
        default -> throw new Failure("unknown option " + name + "\n" + USAGE);
      }
    }
  }

  private static String value(String name, Iterator<String> rest) {
    if (!rest.hasNext()) {
      throw new Failure(name + " needs a value");
    }
    return rest.next();
  }

  private static int count(String name, Iterator<String> rest) {
    return Integer.parseInt(matching(name, rest, "[1-9][0-9]{0,8}", "a count below a billion"));
  }

  private static String matching(String name, Iterator<String> rest, String regex, String what) {
    String value = value(name, rest);
    if (!value.matches(regex)) {
      throw new Failure(name + " needs " + what + ", not " + value);
    }
    return value;
  }
}
