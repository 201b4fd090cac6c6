package weir.bench.seed;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import weir.bench.Bench;
import weir.bench.Report;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.streams.Streams;

/** The throughput of three jobs against Kafka Streams', and the memory that the first takes. */
public final class Seed implements Suite {
  private static final String COUNT = "seed/count";
  private static final String RSS = "rss";
  private static final List<String> JOBS = List.of(COUNT, "seed/enrich", "seed/customer360");

  @Override
  public List<String> names() {
    return List.of(COUNT, JOBS.get(1), JOBS.get(2), RSS);
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    for (String name : JOBS) {
      if (selected.contains(name) || name.equals(COUNT) && selected.contains(RSS)) {
        measure(name, bench);
      }
    }
  }

  private static void measure(String name, Bench bench) throws Exception {
    double size = bench.options.size;
    Job job = Job.named(name, size);
    job.fill(bench.broker);
    List<Job.Run> ours = new ArrayList<>();
    List<Job.Run> theirs = new ArrayList<>();
    try (Streams streams = new Streams(bench)) {
      if (bench.options.chosen(Streams.NAME) && !bench.options.quick) {
        double warmUp = Math.min(size, 0.25);
        Job.named(name, warmUp).fill(bench.broker);
        inStreams(name, warmUp, streams, bench);
      }
      bench.compare(
          name,
          Streams.NAME,
          "records/s",
          true,
          () -> note(ours, job.inWeir(bench)),
          () -> note(theirs, inStreams(name, size, streams, bench)));
    }
    if (name.equals(COUNT)) {
      Function<List<Job.Run>, Double> peak =
          runs -> Report.median(runs.stream().map(Job.Run::peakRssMib).toList());
      bench.report.add(RSS, Streams.NAME, peak.apply(ours), peak.apply(theirs), "MiB", false);
    }
  }

  private static double note(List<Job.Run> runs, Job.Run run) {
    runs.add(run);
    return run.recordsPerSecond();
  }

  private static Job.Run inStreams(String name, double size, Streams streams, Bench bench)
      throws Exception {
    Job job = Job.named(name, size);
    try (Scratch scratch = bench.scratch()) {
      bench.broker.create(Job.sink(scratch.id()));
      Job.Run run = streams.job(name, size, scratch.id());
      job.check(Streams.NAME, bench.broker, Job.sink(scratch.id()));
      return run;
    }
  }
}
