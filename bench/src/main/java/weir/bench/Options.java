package weir.bench;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;

/** The command line. */
public final class Options {
  static final String USAGE =
      """
      usage: scripts/bench [OPTION]... [NAME]...
      Runs the measurements of these names or prefixes, or else all.
        --list               print the names, and run nothing
        --quick              a twentieth of the size and one run, to see that it all works
        --size FACTOR        multiplies the default inputs and durations (1)
        --runs N             runs of each engine, of which the median counts (3)
        --engine NAME        run only weir or a peer, and write no file; may be repeated
        --memory MIB         each engine's memory (2048)
        --brokers HOST:PORT  use this broker, and the inputs that earlier runs left on it
        --weir-arg ARG       one more argument for `weir serve`; may be repeated
        --streams KEY=VALUE  override a Kafka Streams setting; may be repeated
        --output FILE        the results to update (target/bench.json)
        --chart FILE         draw those results as SVG, print them as Markdown, and run nothing
      """;
  private static final List<String> ENGINES =
      List.of("weir", "kafka-streams", "flink", "postgres", "consume-and-decode");

  public final int cores = Runtime.getRuntime().availableProcessors();
  public final List<String> weirArguments = new ArrayList<>();
  public final List<String> streamsSettings = new ArrayList<>();
  public boolean quick;
  public double size;
  public int runs;
  public int memoryMib = 2048;
  public String brokers;
  public Path weir;

  final List<String> names = new ArrayList<>();
  final List<String> engines = new ArrayList<>();
  boolean help;
  boolean list;
  Path output;
  Path chart;

  // Given by scripts/bench.
  boolean checkOnly;
  Path scratch;

  Options(String[] arguments) {
    Iterator<String> rest = List.of(arguments).iterator();
    while (rest.hasNext()) {
      String name = rest.next();
      switch (name) {
        case "--list" -> list = true;
        case "--quick" -> quick = true;
        case "--size" -> size = factor(name, rest);
        case "--runs" -> runs = count(name, rest);
        case "--engine" ->
            engines.add(matching(name, rest, String.join("|", ENGINES), "one of " + ENGINES));
        case "--memory" -> memoryMib = count(name, rest);
        case "--brokers" -> brokers = value(name, rest);
        case "--weir-arg" -> weirArguments.add(value(name, rest));
        case "--streams" -> streamsSettings.add(matching(name, rest, ".+=.*", "KEY=VALUE"));
        case "--output" -> output = Path.of(value(name, rest));
        case "--chart" -> chart = Path.of(value(name, rest));
        case "--help" -> help = true;
        case "--check" -> checkOnly = true;
        case "--scratch" -> scratch = Path.of(value(name, rest));
        case "--weir" -> weir = Path.of(value(name, rest)).toAbsolutePath();
        default -> {
          if (name.startsWith("-")) {
            throw new Failure("unknown option " + name + "\n" + USAGE);
          }
          names.add(name);
        }
      }
    }
    size = size > 0 ? size : quick ? 0.05 : 1;
    runs = runs > 0 ? runs : quick ? 1 : 3;
  }

  /** Whether this engine is to run. */
  public boolean chosen(String engine) {
    return engines.isEmpty() || engines.contains(engine);
  }

  /** A default amount, at the size asked for. */
  public int scaled(int amount) {
    return (int) Math.max(1, amount * size);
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

  private static double factor(String name, Iterator<String> rest) {
    return Double.parseDouble(
        matching(name, rest, "(?=.*[1-9])[0-9]{1,2}(\\.[0-9]{1,3})?", "a number, 0.001 to 99"));
  }

  private static String matching(String name, Iterator<String> rest, String regex, String what) {
    String value = value(name, rest);
    if (!value.matches(regex)) {
      throw new Failure(name + " needs " + what + ", not " + value);
    }
    return value;
  }
}
