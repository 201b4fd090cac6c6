package weir.bench.pull;

import java.io.StringReader;
import java.nio.file.Files;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.postgresql.PGConnection;
import weir.bench.Bench;
import weir.bench.Child;
import weir.bench.Failure;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.WeirServer;
import weir.bench.workload.Payments;

/** Key lookups under pgbench: a view in Weir against an indexed table in PostgreSQL. */
public final class Pull implements Suite {
  private static final String PEER = "postgres";
  private static final Pattern RATE = Pattern.compile("tps = ([0-9.]+)");

  @Override
  public List<String> names() {
    return List.of("pull/prepared", "pull/simple");
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    Payments payments = new Payments(bench.options.scaled(500_000));
    try (Scratch scratch = bench.scratch();
        WeirServer weir = bench.options.chosen("weir") ? bench.weir(scratch) : null;
        Postgres peer = bench.options.chosen(PEER) ? new Postgres(bench.options.memoryMib) : null) {
      Files.writeString(
          scratch.folder().resolve("lookup.sql"),
          "\\set key random(0, %d)\n%s;\n"
              .formatted(payments.accounts() - 1, Payments.lookup(":key")));
      if (weir != null) {
        payments.fill(bench.broker);
        weir.execute(payments.sql());
        try (Connection connection = weir.connect()) {
          check("weir", connection, payments);
        }
      }
      if (peer != null) {
        try (Connection connection = peer.connect("weir")) {
          load(connection, payments);
          check(PEER, connection, payments);
        }
      }
      for (String name : selected) {
        String mode = name.substring("pull/".length());
        bench.compare(
            name,
            PEER,
            "lookups/s",
            true,
            () -> pgbench(weir.port, mode, scratch, bench),
            () -> pgbench(peer.port, mode, scratch, bench));
      }
    }
  }

  private static void load(Connection connection, Payments payments) throws Exception {
    StringBuilder rows = new StringBuilder();
    for (int account = 0; account < payments.accounts(); account++) {
      rows.append(account).append('\t').append(Payments.amount(account)).append('\n');
    }
    try (Statement statement = connection.createStatement()) {
      statement.execute("CREATE TABLE totals (account BIGINT PRIMARY KEY, total BIGINT)");
      PGConnection postgres = connection.unwrap(PGConnection.class);
      postgres.getCopyAPI().copyIn("COPY totals FROM STDIN", new StringReader(rows.toString()));
      statement.execute("VACUUM ANALYZE totals");
      statement.execute("CHECKPOINT");
    }
  }

  /** Checks some lookups, as pgbench does not. The scan also fills the caches. */
  private static void check(String engine, Connection connection, Payments payments)
      throws Exception {
    try (Statement scan = connection.createStatement();
        ResultSet count = scan.executeQuery("SELECT count(total) FROM totals");
        PreparedStatement lookup = connection.prepareStatement(Payments.lookup("?"))) {
      if (!count.next() || count.getInt(1) != payments.accounts()) {
        throw new Failure(engine + " has the wrong number of rows");
      }
      for (int account : payments.probes()) {
        lookup.setLong(1, account);
        ResultSet row = lookup.executeQuery();
        if (!row.next() || row.getInt(1) != Payments.amount(account)) {
          throw new Failure(engine + " has the wrong total for account " + account);
        }
      }
    }
  }

  private static double pgbench(int port, String mode, Scratch scratch, Bench bench)
      throws Exception {
    int threads = Math.min(8, bench.options.cores);
    String arguments =
        "-n -f lookup.sql -c 8 -j %d -M %s -T %d -h 127.0.0.1 -p %d -U weir weir"
            .formatted(threads, mode, bench.options.scaled(3), port);
    List<String> command = new ArrayList<>(List.of(Postgres.program("pgbench")));
    command.addAll(List.of(arguments.split(" ")));
    try (Child pgbench = new Child("pgbench", command, scratch.folder())) {
      Matcher rate = RATE.matcher(pgbench.finish());
      if (!rate.find()) {
        throw pgbench.failure("pgbench gave no rate");
      }
      return Double.parseDouble(rate.group(1));
    }
  }
}
