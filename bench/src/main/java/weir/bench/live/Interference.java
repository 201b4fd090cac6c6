package weir.bench.live;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.function.BooleanSupplier;
import java.util.stream.LongStream;
import weir.bench.Bench;
import weir.bench.Failure;
import weir.bench.Report;
import weir.bench.Suite;
import weir.bench.workload.PageViews;

/** What a live view loses to the server's other views and clients, and what idling costs. */
public final class Interference implements Suite {
  private static final String IDLE_VIEWS = "scaling/idle_views";
  private static final String SUBSCRIBERS = "scaling/subscribers";
  private static final String FRESHNESS = "scaling/backfill_freshness";
  private static final String LOOKUP = "scaling/backfill_lookup";
  private static final String TIME = "scaling/backfill_time";
  private static final String IDLE_CPU = "scaling/idle_cpu";
  private static final String CPU = "% of a core";

  @Override
  public List<String> names() {
    return List.of(IDLE_VIEWS, SUBSCRIBERS, FRESHNESS, LOOKUP, TIME, IDLE_CPU);
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    if (!bench.options.chosen("weir")) {
      return;
    }
    try (LiveView plain = new LiveView(bench)) {
      Freshness.warm(plain.traffic, 2);
      if (selected.contains(IDLE_VIEWS)) {
        idleViews(plain, bench);
      }
      if (selected.contains(SUBSCRIBERS)) {
        subscribers(plain, bench);
      }
      if (selected.contains(IDLE_CPU)) {
        idle(plain, bench);
      }
      if (selected.contains(FRESHNESS) || selected.contains(LOOKUP) || selected.contains(TIME)) {
        backfill(plain, bench);
      }
    }
  }

  private static int thousand(Bench bench) {
    return bench.options.quick ? 50 : 1000;
  }

  private static void idleViews(LiveView plain, Bench bench) throws Exception {
    try (LiveView crowded = new LiveView(bench)) {
      String silent = crowded.scratch.id() + "-silent";
      bench.broker.create(silent);
      crowded.weir.execute(LiveView.stream("silent", silent), "SET background_ddl = on");
      for (int i = 0; i < thousand(bench); i++) {
        crowded.weir.execute(
            "CREATE MATERIALIZED VIEW idle%d AS SELECT page, count(*) FROM silent".formatted(i)
                + " WHERE user_id > %d GROUP BY page".formatted(i));
      }
      crowded.weir.execute("FLUSH");
      Freshness.warm(crowded.traffic, 2);
      bench.compare(
          IDLE_VIEWS,
          "weir-no-idle-views",
          "ms",
          false,
          () -> Freshness.measure(crowded.traffic, bench),
          () -> Freshness.measure(plain.traffic, bench));
    }
  }

  private static void subscribers(LiveView plain, Bench bench) throws Exception {
    try (LiveView popular = new LiveView(bench)) {
      popular.addSubscribers(thousand(bench) - 1);
      bench.compare(
          SUBSCRIBERS,
          "weir-1-subscriber",
          CPU,
          false,
          () -> trickle(popular, bench),
          () -> trickle(plain, bench));
    }
  }

  /** Slowly, or the thousand clients would take all the processor. */
  private static double trickle(LiveView view, Bench bench) throws Exception {
    return cpu(
        view,
        () -> {
          view.traffic.window(20, Traffic.after(Freshness.seconds(bench)));
          view.awaitSubscribers();
          return null;
        });
  }

  private static void idle(LiveView view, Bench bench) throws Exception {
    List<Double> samples = new ArrayList<>();
    Callable<Void> rest =
        () -> {
          Thread.sleep((long) (1000 * Freshness.seconds(bench)));
          return null;
        };
    for (int run = 0; run < bench.options.runs; run++) {
      samples.add(Report.sample(IDLE_CPU, "weir", cpu(view, rest), CPU));
    }
    bench.report.add(IDLE_CPU, "target", Report.median(samples), 1, CPU, false);
  }

  /** The server's share of a core meanwhile. Less than a clock tick counts as one. */
  private static double cpu(LiveView view, Callable<Void> work) throws Exception {
    long before = view.weir.process.cpu().toNanos();
    long start = System.nanoTime();
    work.call();
    long used = Math.max(10_000_000, view.weir.process.cpu().toNanos() - before);
    return 100.0 * used / (System.nanoTime() - start);
  }

  private static void backfill(LiveView view, Bench bench) throws Exception {
    PageViews views = PageViews.of(bench.options.size);
    views.fill(bench.broker, views.topic());
    view.weir.execute(PageViews.sql(views.topic()));
    List<Double> busy = new ArrayList<>();
    List<Double> quiet = new ArrayList<>();
    List<Double> beside = new ArrayList<>();
    List<Double> alone = new ArrayList<>();
    Callable<Double> build =
        () ->
            view.weir.execute(
                "CREATE MATERIALIZED VIEW late AS"
                    + " SELECT user_id, count(*) AS views FROM pageviews GROUP BY user_id");
    Callable<Double> during =
        () -> {
          Future<Double> built = start(build);
          final double freshness = withLookups(view, built::isDone, busy);
          beside.add(built.get());
          checkAndDrop(view, views);
          alone.add(build.call());
          checkAndDrop(view, views);
          return freshness;
        };
    String peer = "weir-no-backfill";
    bench.compare(
        FRESHNESS,
        peer,
        "ms",
        false,
        during,
        () -> withLookups(view, Traffic.after(Freshness.seconds(bench)), quiet));
    bench.report.add(LOOKUP, peer, Report.median(busy), Report.median(quiet), "ms", false);
    bench.report.add(
        TIME, "weir-no-live-input", Report.median(beside), Report.median(alone), "s", false);
  }

  private static void checkAndDrop(LiveView view, PageViews views) throws Exception {
    view.weir.expect("SELECT sum(views) FROM late", views.records());
    view.weir.execute("DROP MATERIALIZED VIEW late", "FLUSH");
  }

  /** Returns the traffic's p99, and notes that of lookups made meanwhile. */
  private static double withLookups(LiveView view, BooleanSupplier stop, List<Double> noted)
      throws Exception {
    Future<Double> lookups = start(() -> lookups(view, stop));
    double freshness = view.traffic.window(Traffic.RATE, stop);
    noted.add(lookups.get());
    return freshness;
  }

  /** Five hundred a second, each timed from when it was due. */
  private static double lookups(LiveView view, BooleanSupplier stop) throws SQLException {
    LongStream.Builder delays = LongStream.builder();
    try (Connection connection = view.weir.connect();
        Statement statement = connection.createStatement()) {
      long due = System.nanoTime();
      int user = 0;
      do {
        Traffic.sleepUntil(due);
        user = (user + 7919) % Traffic.USERS;
        try (ResultSet row = statement.executeQuery("SELECT * FROM live WHERE user_id = " + user)) {
          if (!row.next() || row.getInt(1) != user) {
            throw new Failure("weir lost user " + user);
          }
        }
        delays.add(System.nanoTime() - due);
        due += 2_000_000;
      } while (!stop.getAsBoolean());
    }
    return Traffic.percentile99(delays.build().toArray());
  }

  private static Future<Double> start(Callable<Double> work) {
    FutureTask<Double> task = new FutureTask<>(work);
    new Thread(task).start();
    return task;
  }
}
