package weir.bench.workload;

import java.util.SplittableRandom;

/** Random values that depend only on a record's number, so that an answer needs no replay. */
final class Draw {
  /** The first record's time. */
  static final long START = 1_750_000_000_000L;

  private static final long PRIME = 2_654_435_761L;

  private Draw() {}

  /** Uniform below the bound, and independent of other fields' values. */
  static int below(int bound, int field, int record) {
    return new SplittableRandom((long) field << 32 | record).nextInt(bound);
  }

  static String among(String[] choices, int field, int record) {
    return choices[below(choices.length, field, record)];
  }

  /** Takes every value below the bound once in that many records, out of order. */
  static int scattered(int bound, int record) {
    return (int) (record * PRIME % bound);
  }
}
