package weir.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** An engine's process. It does not outlive the benchmark, even an interrupted one. */
public final class Child implements AutoCloseable {
  /** Answers a request in the child. */
  public interface Service {
    /** Its text must be one line. */
    Object answer(String request) throws Exception;
  }

  /** Opens a session on the child. */
  public interface Connector {
    /** Fails until the child is ready. */
    Connection connect() throws SQLException;
  }

  private static final String ANSWER = "answer: ";
  private static final Duration PATIENCE = Duration.ofHours(1);

  private final String name;
  private final Process process;
  private final Path log;
  private int answers;

  /** Starts the command in the folder, with its output in NAME.log there. */
  public Child(String name, List<String> command, Path folder) throws IOException {
    this.name = name;
    log = folder.resolve(name + ".log");
    ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile());
    process = builder.redirectErrorStream(true).redirectOutput(log.toFile()).start();
    Runtime.getRuntime().addShutdownHook(new Thread(this::close));
  }

  /** The command that runs one of the benchmark's classes in a JVM of its own. */
  public static List<String> java(Class<?> main, List<String> jvmOptions, List<String> arguments) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(jvmOptions);
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
    command.addAll(arguments);
    return command;
  }

  /** A loopback port that nothing listens on. */
  public static int freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      return socket.getLocalPort();
    }
  }

  /** The child's side of {@link #ask}. It exits when its input ends or a request fails. */
  public static void serve(Service service) {
    try (BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      for (String line = requests.readLine(); line != null; line = requests.readLine()) {
        System.out.println(ANSWER + service.answer(line));
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  /** Sends a line to a child that is in {@link #serve}, and waits for its answer. */
  public String ask(String request) throws IOException, InterruptedException {
    process.getOutputStream().write((request + "\n").getBytes(UTF_8));
    process.getOutputStream().flush();
    Instant deadline = Instant.now().plus(PATIENCE);
    while (!process.waitFor(200, TimeUnit.MILLISECONDS) && Instant.now().isBefore(deadline)) {
      List<String> lines = Files.readAllLines(log);
      lines.removeIf(line -> !line.startsWith(ANSWER));
      if (lines.size() > answers) {
        return lines.get(answers++).substring(ANSWER.length());
      }
    }
    throw failure(name + " did not answer");
  }

  /** Connects to a child that is starting, as soon as it lets a client in. */
  public Connection await(Connector connector) throws IOException, InterruptedException {
    Instant deadline = Instant.now().plus(PATIENCE);
    while (true) {
      try {
        return connector.connect();
      } catch (SQLException error) {
        if (process.waitFor(20, TimeUnit.MILLISECONDS) || Instant.now().isAfter(deadline)) {
          throw failure(name + " did not start: " + error.getMessage());
        }
      }
    }
  }

  /** Whether it is still running. */
  public boolean alive() {
    return process.isAlive();
  }

  /** Its process id. */
  public long pid() {
    return process.pid();
  }

  /** Whether it ended well within the time. */
  public boolean succeeds(long time, TimeUnit unit) throws InterruptedException {
    return process.waitFor(time, unit) && process.exitValue() == 0;
  }

  /** Waits for it to end well, and returns what it printed. */
  public String finish() throws IOException, InterruptedException {
    if (!succeeds(PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
      throw failure(name + " did not finish");
    }
    return Files.readString(log);
  }

  /** The processor time that it has used. */
  public Duration cpu() {
    return process.info().totalCpuDuration().orElseThrow();
  }

  /** The most that a live process has had resident, or NaN on a system that does not say. */
  public static double peakRssMib(long pid) throws IOException {
    Path status = Path.of("/proc", Long.toString(pid), "status");
    if (!Files.exists(status)) {
      return Double.NaN;
    }
    return Files.readAllLines(status).stream()
        .filter(line -> line.startsWith("VmHWM:"))
        .mapToLong(line -> Long.parseLong(line.replaceAll("\\D", "")) / 1024)
        .sum();
  }

  /** A failure that quotes the end of the process's log. */
  public Failure failure(String what) throws IOException {
    String text = Files.readString(log);
    return new Failure(what + "\n" + text.substring(Math.max(0, text.length() - 4000)));
  }

  /** Asks first, so that a profiler inside the process can write its output. */
  @Override
  public void close() {
    process.destroy();
    process.onExit().completeOnTimeout(process, 30, TimeUnit.SECONDS).join();
    process.destroyForcibly().onExit().join();
  }
}
