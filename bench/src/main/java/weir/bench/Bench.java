package weir.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/** What every suite works with. */
public final class Bench {
  public final Options options;
  public final Broker broker;
  public final Report report;

  Bench(Options options, Broker broker, Report report) {
    this.options = options;
    this.broker = broker;
    this.report = report;
  }

  /** A new name and an empty folder, for one run. */
  public Scratch scratch() throws IOException {
    return new Scratch(Files.createTempDirectory(options.scratch, "bench"), broker);
  }

  /** Starts a server on the scratch's database. The arguments override those of the options. */
  public WeirServer weir(Scratch scratch, String... arguments) throws Exception {
    return new WeirServer(options, scratch, List.of(arguments));
  }

  /**
   * Runs Weir and its peer in turns, or the one that was chosen, and reports their medians. A peer
   * whose name begins with "weir" is Weir under other conditions.
   */
  public void compare(
      String name,
      String peer,
      String unit,
      boolean higherIsBetter,
      Callable<Double> weirRun,
      Callable<Double> peerRun)
      throws Exception {
    List<Double> ours = new ArrayList<>();
    List<Double> theirs = new ArrayList<>();
    for (int round = 0; round < options.runs; round++) {
      if (options.chosen("weir")) {
        ours.add(Report.sample(name, "weir", weirRun.call(), unit));
      }
      if (options.chosen(peer.startsWith("weir") ? "weir" : peer)) {
        theirs.add(Report.sample(name, peer, peerRun.call(), unit));
      }
    }
    report.add(name, peer, Report.median(ours), Report.median(theirs), unit, higherIsBetter);
  }
}
