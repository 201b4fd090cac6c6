package weir.bench;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.math.MathContext;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;

/** The results. Each is printed, and replaces its entry in bench.json, as soon as it is known. */
public final class Report {
  /** An entry of bench.json. The ratio is above 1 when Weir is better. */
  record Entry(
      String name,
      String peer,
      double weir,
      @JsonProperty("peer_value") double peerValue,
      String unit,
      double ratio) {}

  private static final ObjectMapper JSON = new ObjectMapper();

  private final Path file;
  private final List<String> order;
  private final List<Entry> entries = new ArrayList<>();

  /** With no file, it only prints. Entries are kept in the order of these names. */
  Report(Path file, List<String> order) {
    this.file = file;
    this.order = order;
    if (file != null && Files.exists(file)) {
      entries.addAll(read(file));
    }
  }

  static List<Entry> read(Path file) {
    try {
      return List.of(JSON.readValue(file.toFile(), Entry[].class));
    } catch (IOException error) {
      throw new Failure("cannot read the results in " + file + ": " + error.getMessage());
    }
  }

  /** Adds two medians. That of an engine that did not run is NaN, and then nothing is written. */
  public void add(
      String name,
      String peer,
      double weirValue,
      double peerValue,
      String unit,
      boolean higherIsBetter) {
    if (Double.isNaN(weirValue) && Double.isNaN(peerValue)) {
      return;
    }
    double ratio = higherIsBetter ? weirValue / peerValue : peerValue / weirValue;
    System.out.printf(
        "%s: weir %s, %s %s %s; ratio %s%n",
        name, text(weirValue), peer, text(peerValue), unit, text(ratio));
    if (file == null || !Double.isFinite(ratio)) {
      return;
    }
    entries.removeIf(entry -> entry.name.equals(name) && entry.peer.equals(peer));
    entries.add(new Entry(name, peer, round(weirValue), round(peerValue), unit, round(ratio)));
    entries.sort(Comparator.comparing(entry -> order.indexOf(entry.name)));
    try {
      JSON.writerWithDefaultPrettyPrinter().writeValue(file.toFile(), entries);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Prints one run's figure, and returns it. */
  public static double sample(String name, String engine, double value, String unit) {
    System.out.printf("  %s, %s: %s %s%n", name, engine, text(value), unit);
    return value;
  }

  /** The median, or NaN of nothing. */
  public static double median(List<Double> samples) {
    double[] sorted = samples.stream().mapToDouble(value -> value).sorted().toArray();
    int count = sorted.length;
    return count == 0 ? Double.NaN : (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  }

  /** Three significant digits: runs differ by more than that. */
  static String text(double value) {
    if (!Double.isFinite(value)) {
      return "-";
    }
    BigDecimal rounded = new BigDecimal(value, new MathContext(3));
    return String.format(Locale.ROOT, "%,." + Math.max(0, rounded.scale()) + "f", rounded);
  }

  private static double round(double value) {
    return new BigDecimal(value, new MathContext(4)).doubleValue();
  }
}
