package weir.bench;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleFunction;
import weir.bench.workload.Workload;

/** The runs so far, and their medians as text and as bench.json. */
final class Report {
  private record Series(String workload, String engine) {}

  private record Sample(double rate, double peakRssMib) {}

  /** An entry of bench.json. The ratio is above 1 when Weir is better. */
  private record Comparison(
      String name,
      String peer,
      long weir,
      @JsonProperty("peer_value") long peerValue,
      String unit,
      double ratio) {}

  private final Map<Series, List<Sample>> samples = new LinkedHashMap<>();

  void add(Workload workload, Engine engine, Engine.Run run) {
    double rate = workload.records() / run.seconds();
    samples
        .computeIfAbsent(new Series(workload.name(), engine.name()), series -> new ArrayList<>())
        .add(new Sample(rate, run.peakRssMib()));
    System.out.printf(
        "  %s: %.2f s, %,.0f records/s, peak RSS %,d MiB, all %,d rows right%n",
        engine.name(), run.seconds(), rate, run.peakRssMib(), run.answer().size());
  }

  void print() {
    System.out.printf("%n%-12s %-14s %12s %14s%n", "medians", "", "records/s", "peak RSS, MiB");
    for (Series series : samples.keySet()) {
      System.out.printf(
          "%-12s %-14s %,12.0f %,14.0f%n",
          series.workload(),
          series.engine(),
          median(series, Sample::rate),
          median(series, Sample::peakRssMib));
    }
    for (Comparison row : comparisons()) {
      System.out.printf("%s: Weir runs at %.2f times %s%n", row.name(), row.ratio(), row.peer());
    }
  }

  void write(Path file) throws IOException {
    new ObjectMapper().writerWithDefaultPrettyPrinter().writeValue(file.toFile(), comparisons());
    System.out.println("wrote " + file);
  }

  private List<Comparison> comparisons() {
    List<Comparison> rows = new ArrayList<>();
    for (Series peer : samples.keySet()) {
      Series weir = new Series(peer.workload(), WeirEngine.NAME);
      if (!peer.equals(weir) && samples.containsKey(weir)) {
        long ours = Math.round(median(weir, Sample::rate));
        long theirs = Math.round(median(peer, Sample::rate));
        double ratio = Math.round(1000.0 * ours / theirs) / 1000.0;
        rows.add(new Comparison(peer.workload(), peer.engine(), ours, theirs, "records/s", ratio));
      }
    }
    return rows;
  }

  private double median(Series series, ToDoubleFunction<Sample> figure) {
    double[] sorted = samples.get(series).stream().mapToDouble(figure).sorted().toArray();
    return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
  }
}
