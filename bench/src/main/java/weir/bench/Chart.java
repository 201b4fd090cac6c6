package weir.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;

/** The results as a Markdown table, and their ratios as bars on a logarithmic axis. */
final class Chart {
  private static final int WIDTH = 760;
  private static final int LEFT = 300;
  private static final int RIGHT = 60;
  private static final int TOP = 56;
  private static final int ROW = 18;

  private final StringBuilder svg = new StringBuilder();

  // The axis' ends, as powers of two.
  private final int low;
  private final int high;

  private Chart(List<Report.Entry> entries) {
    double[] powers = entries.stream().mapToDouble(entry -> log2(entry.ratio())).sorted().toArray();
    low = (int) Math.min(-1, Math.floor(powers[0]));
    high = (int) Math.max(1, Math.ceil(powers[powers.length - 1]));
  }

  /** Prints every entry, and draws those that have another engine as their peer. */
  static void make(List<Report.Entry> entries, Path file) throws IOException {
    System.out.println("| Name | Peer | Weir | The peer | Unit | Ratio |");
    System.out.println("|---|---|--:|--:|---|--:|");
    for (Report.Entry entry : entries) {
      System.out.printf(
          "| `%s` | %s | %s | %s | %s | %s |%n",
          entry.name(),
          entry.peer(),
          Report.text(entry.weir()),
          Report.text(entry.peerValue()),
          entry.unit(),
          Report.text(entry.ratio()));
    }
    List<Report.Entry> drawn =
        entries.stream().filter(entry -> !entry.name().startsWith("scaling/")).toList();
    if (drawn.isEmpty()) {
      throw new Failure("no result compares Weir with another engine, so there is nothing to draw");
    }
    Files.writeString(file, new Chart(drawn).draw(drawn));
  }

  private String draw(List<Report.Entry> entries) {
    int bottom = TOP + ROW * entries.size();
    add(
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d'"
            + " font-family='sans-serif' font-size='12'>",
        WIDTH, bottom + 12);
    add("<rect width='100%%' height='100%%' fill='#fff'/>");
    add("<text x='12' y='22' font-size='14'>Weir against its peers: above 1× is better</text>");
    for (int power = low; power <= high; power++) {
      double x = position(power);
      String label = power < 0 ? "1/" + (1L << -power) : "" + (1L << power);
      add("<path d='M%.1f %dV%d' stroke='%s'/>", x, TOP - 4, bottom, power == 0 ? "#333" : "#ddd");
      add("<text x='%.1f' y='%d' text-anchor='middle' fill='#666'>%s×</text>", x, TOP - 10, label);
    }
    int y = TOP;
    for (Report.Entry entry : entries) {
      double power = log2(entry.ratio());
      double left = position(Math.min(0, power));
      double right = position(Math.max(0, power));
      add("<text x='12' y='%d'>%s</text>", y + 13, entry.name());
      add("<text x='150' y='%d' fill='#666'>%s</text>", y + 13, entry.peer());
      add(
          "<rect x='%.1f' y='%d' width='%.1f' height='12' fill='%s'/>",
          left, y + 3, right - left, power < 0 ? "#d9822b" : "#2b6cb0");
      add("<text x='%.1f' y='%d'>%s×</text>", right + 5, y + 13, Report.text(entry.ratio()));
      y += ROW;
    }
    add("</svg>");
    return svg.toString();
  }

  private double position(double power) {
    return LEFT + (power - low) / (high - low) * (WIDTH - LEFT - RIGHT);
  }

  private static double log2(double value) {
    return Math.log(value) / Math.log(2);
  }

  private void add(String format, Object... values) {
    svg.append(String.format(Locale.ROOT, format, values)).append('\n');
  }
}
