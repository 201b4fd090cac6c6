package weir.bench.seed;

import java.util.List;
import java.util.Set;
import weir.bench.Bench;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.WeirServer;
import weir.bench.streams.Streams;
import weir.bench.workload.Payments;

/** The time from an empty disk to right answers. The state is built once for all the runs. */
public final class Restore implements Suite {
  @Override
  public List<String> names() {
    return List.of("restore");
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    Payments payments = new Payments(bench.options.scaled(10_000_000));
    try (Scratch scratch = bench.scratch();
        Streams streams = new Streams(bench)) {
      if (bench.options.chosen("weir")) {
        payments.fill(bench.broker);
        try (WeirServer weir = bench.weir(scratch)) {
          weir.execute(payments.sql());
        }
      }
      if (bench.options.chosen(Streams.NAME) && !bench.options.quick) {
        // Untimed, to warm the JVM.
        streams.restore(new Payments(Math.min(payments.accounts(), 500_000)));
      }
      bench.compare(
          "restore",
          Streams.NAME,
          "s",
          false,
          () -> inWeir(payments, scratch, bench),
          () -> streams.restore(payments));
    }
  }

  private static double inWeir(Payments payments, Scratch scratch, Bench bench) throws Exception {
    long start = System.nanoTime();
    try (WeirServer weir = bench.weir(scratch)) {
      double seconds = 0;
      for (int account : payments.probes()) {
        weir.expect(Payments.lookup(account), Payments.amount(account));
        seconds = seconds > 0 ? seconds : (System.nanoTime() - start) / 1e9;
      }
      weir.expect("SELECT count(*) FROM totals", payments.accounts());
      return seconds;
    }
  }
}
