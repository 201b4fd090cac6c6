package weir.bench.seed;

import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import weir.bench.Bench;
import weir.bench.Child;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.WeirServer;
import weir.bench.workload.PageViews;

/** How Weir's throughput bends with keys, workers, nodes, skew and views. */
public final class Scaling implements Suite {
  private static final String KEYS = "scaling/keys";
  private static final String WORKERS = "scaling/workers";
  private static final String NODES = "scaling/nodes";
  private static final String HOT_KEY = "scaling/hot_key";
  private static final String VIEWS = "scaling/views";
  private static final String UNIT = "records/s";
  private static final int LEAST_MEMORY_MIB = 64;

  /** A count of page views by an expression, whose values {@code key} numbers. */
  private record Grouping(PageViews views, String by, String outputs, IntUnaryOperator key) {
    double build(WeirServer weir) throws Exception {
      weir.execute(PageViews.sql(views.topic()));
      double seconds =
          weir.execute(
              "CREATE MATERIALIZED VIEW counts AS SELECT %s AS k, count(*) AS n%s"
                      .formatted(by, outputs)
                  + " FROM pageviews GROUP BY 1");
      long squares = Arrays.stream(views.countBy(key)).mapToLong(n -> (long) n * n).sum();
      weir.expect(
          "SELECT sum(n) || ' ' || sum(n * n) FROM counts", views.records() + " " + squares);
      return views.records() / seconds;
    }

    double rate(Bench bench, String... arguments) throws Exception {
      try (Scratch scratch = bench.scratch();
          WeirServer weir = bench.weir(scratch, arguments)) {
        return build(weir);
      }
    }

    /** On two nodes of one worker, which share the memory that one server would have. */
    double rateOnTwoNodes(Bench bench) throws Exception {
      try (Scratch scratch = bench.scratch();
          WeirServer first = node(bench, scratch);
          WeirServer second = node(bench, scratch)) {
        String shares = "SELECT count(*) || ' ' || (max(shards) - min(shards)) FROM weir.nodes";
        Instant deadline = Instant.now().plus(Duration.ofMinutes(1));
        while (!"2 0".equals(second.value(shares)) && Instant.now().isBefore(deadline)) {
          Thread.sleep(100);
        }
        first.expect(shares, "2 0");
        return build(first);
      }
    }
  }

  @Override
  public List<String> names() {
    return List.of(KEYS, WORKERS, NODES, HOT_KEY, VIEWS);
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    if (!bench.options.chosen("weir")) {
      return;
    }
    PageViews views = PageViews.of(bench.options.size);
    if (!selected.equals(Set.of(VIEWS))) {
      views.fill(bench.broker, views.topic());
    }
    Grouping users = new Grouping(views, "user_id", "", views::user);
    if (selected.contains(KEYS)) {
      keys(views, bench);
    }
    if (selected.contains(WORKERS)) {
      bench.compare(
          WORKERS,
          "weir-1-worker",
          UNIT,
          true,
          () -> users.rate(bench, "--workers", "2"),
          () -> users.rate(bench, "--workers", "1"));
    }
    if (selected.contains(NODES)) {
      bench.compare(
          NODES,
          "weir-1-node",
          UNIT,
          true,
          () -> users.rateOnTwoNodes(bench),
          () -> users.rate(bench, "--workers", "2"));
    }
    if (selected.contains(HOT_KEY)) {
      Grouping hot = new Grouping(views, "account", "", views::account);
      bench.compare(
          HOT_KEY, "weir-uniform-keys", UNIT, true, () -> hot.rate(bench), () -> users.rate(bench));
    }
    if (selected.contains(VIEWS)) {
      PageViews few = PageViews.of(bench.options.size / 10);
      bench.compare(
          VIEWS,
          "weir-1-view",
          "CPU s",
          false,
          () -> follow(100, few, bench),
          () -> follow(1, few, bench));
    }
  }

  private static WeirServer node(Bench bench, Scratch scratch) throws Exception {
    String peer = "127.0.0.1:" + Child.freePort();
    String memory = Math.max(LEAST_MEMORY_MIB, bench.options.memoryMib / 2) + "MiB";
    return bench.weir(scratch, "--peer", peer, "--workers", "1", "--memory", memory);
  }

  /** Both sides get a quarter of the larger state, which an untimed run finds. */
  private static void keys(PageViews views, Bench bench) throws Exception {
    String wide = ", max(user_agent) AS agent, max(page) AS page";
    Grouping many = new Grouping(views, "left(session_id, 17)", wide, views::session);
    Grouping few = new Grouping(views, "left(session_id, 16)", wide, i -> views.session(i) / 10);
    long stateMib;
    try (Scratch scratch = bench.scratch();
        WeirServer weir = bench.weir(scratch)) {
      many.build(weir);
      String bytes = weir.value("SELECT state_bytes FROM weir.views WHERE name = 'counts'");
      stateMib = Long.parseLong(bytes) >> 20;
    }
    String memory = Math.max(LEAST_MEMORY_MIB, stateMib / 4) + "MiB";
    System.out.printf("  %s: %d MiB of state, --memory %s%n", KEYS, stateMib, memory);
    bench.compare(
        KEYS,
        "weir-tenth-of-keys",
        UNIT,
        true,
        () -> many.rate(bench, "--memory", memory),
        () -> few.rate(bench, "--memory", memory));
  }

  /** The processor time that so many views take to follow records as they are produced. */
  private static double follow(int count, PageViews views, Bench bench) throws Exception {
    try (Scratch scratch = bench.scratch();
        WeirServer weir = bench.weir(scratch)) {
      bench.broker.create(scratch.id());
      weir.execute(PageViews.sql(scratch.id()), "SET background_ddl = on");
      for (int view = 0; view < count; view++) {
        weir.execute(
            "CREATE MATERIALIZED VIEW v%d AS SELECT country, count(*) AS n".formatted(view)
                + " FROM pageviews WHERE duration_ms >= %d GROUP BY country".formatted(view));
      }
      weir.execute("FLUSH");
      long before = weir.process.cpu().toMillis();
      views.fill(bench.broker, scratch.id());
      weir.execute("FLUSH");
      double seconds = (weir.process.cpu().toMillis() - before) / 1e3;
      int[] durations = IntStream.range(0, views.records()).map(views::duration).toArray();
      for (int view = 0; view < count; view++) {
        int least = view;
        long right = Arrays.stream(durations).filter(duration -> duration >= least).count();
        weir.expect("SELECT sum(n) FROM v" + view, right);
      }
      return seconds;
    }
  }
}
