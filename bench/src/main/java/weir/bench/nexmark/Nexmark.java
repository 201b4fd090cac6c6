package weir.bench.nexmark;

import java.sql.Connection;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import weir.bench.Bench;
import weir.bench.Report;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.WeirServer;

/** Nexmark's queries on Weir and Flink: first checked against each other, then timed. */
public final class Nexmark implements Suite {
  private static final String PREFIX = "nexmark/";
  private static final String WEIR = "weir";
  private static final String UNIT = "events/s";
  private static final int EVENTS = 1_000_000;

  /** Few enough that no two have the same time, so that no ranking has a tie. */
  private static final int CHECKED_EVENTS = 50_000;

  /** Untimed, so that the JVM has compiled its sources, joins, aggregates and windows. */
  private static final List<String> WARM_UP = List.of("q4", "q12");

  @Override
  public List<String> names() {
    return IntStream.rangeClosed(0, 22).mapToObj(n -> PREFIX + "q" + n).toList();
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    boolean withWeir = bench.options.chosen(WEIR);
    boolean withFlink = bench.options.chosen(Flink.NAME);
    if (!withWeir && !withFlink) {
      return;
    }
    List<String> queries = selected.stream().map(name -> name.substring(PREFIX.length())).toList();
    Events input = new Events(bench.options.scaled(EVENTS));
    input.fill(bench.broker);
    if (!withFlink) {
      measure(queries, input, null, bench);
      return;
    }
    try (Scratch scratch = bench.scratch();
        Flink flink = new Flink(bench.options, scratch.folder())) {
      if (withWeir) {
        check(queries, flink, bench);
      }
      for (String query : WARM_UP) {
        flink.run(query, input, false);
      }
      measure(queries, input, flink, bench);
    }
  }

  private static void check(List<String> queries, Flink flink, Bench bench) throws Exception {
    Events input = new Events(CHECKED_EVENTS);
    input.fill(bench.broker);
    try (Scratch scratch = bench.scratch();
        WeirServer weir = bench.weir(scratch);
        Connection reader = weir.connect()) {
      declare(weir, input, bench);
      for (String query : queries) {
        weir.execute("CREATE MATERIALIZED VIEW answer AS " + Sql.read(query, WEIR));
        List<List<String>> theirs = flink.run(query, input, true).rows();
        Answers.compare(PREFIX + query, Answers.read(reader, "SELECT * FROM answer"), theirs);
        weir.execute("DROP MATERIALIZED VIEW answer");
      }
    }
  }

  /** Flink is null when it is not to run. */
  private static void measure(List<String> queries, Events input, Flink flink, Bench bench)
      throws Exception {
    List<Double> weirRates = new ArrayList<>();
    List<Double> flinkRates = new ArrayList<>();
    for (String query : queries) {
      String name = PREFIX + query;
      List<Double> ours = new ArrayList<>();
      List<Double> theirs = new ArrayList<>();
      for (int round = 0; round < bench.options.runs; round++) {
        if (bench.options.chosen(WEIR)) {
          ours.add(Report.sample(name, WEIR, input.count() / time(query, input, bench), UNIT));
        }
        if (flink != null) {
          double seconds = flink.run(query, input, false).seconds();
          theirs.add(Report.sample(name, Flink.NAME, input.count() / seconds, UNIT));
        }
      }
      bench.report.add(name, Flink.NAME, Report.median(ours), Report.median(theirs), UNIT, true);
      weirRates.add(Report.median(ours));
      flinkRates.add(Report.median(theirs));
    }
    printMeans(geometricMean(weirRates), geometricMean(flinkRates));
  }

  /** On a new server, so that no run's compaction or clean-up takes time from the next. */
  private static double time(String query, Events input, Bench bench) throws Exception {
    try (Scratch scratch = bench.scratch();
        WeirServer weir = bench.weir(scratch)) {
      declare(weir, input, bench);
      String sink = "CREATE SINK discarded WITH (connector = 'blackhole') AS ";
      double seconds = weir.execute(sink + Sql.read(query, WEIR));
      // A record or row that fails is skipped, which would save time.
      weir.expect("SELECT count(*) FROM weir.errors", 0);
      return seconds;
    }
  }

  private static void declare(WeirServer weir, Events input, Bench bench) throws Exception {
    weir.execute(Sql.tables(WEIR, input, bench.options.brokers).toArray(String[]::new));
  }

  private static double geometricMean(List<Double> rates) {
    return Math.exp(rates.stream().mapToDouble(Math::log).average().orElseThrow());
  }

  /** The mean of an engine that did not run is NaN. */
  private static void printMeans(double weir, double flink) {
    String name = "nexmark, geometric mean";
    if (!Double.isNaN(weir)) {
      Report.sample(name, WEIR, weir, UNIT);
    }
    if (!Double.isNaN(flink)) {
      Report.sample(name, Flink.NAME, flink, UNIT);
    }
    if (!Double.isNaN(weir / flink)) {
      System.out.printf("%s: ratio %.2f%n", name, weir / flink);
    }
  }
}
