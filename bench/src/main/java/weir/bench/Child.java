package weir.bench;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** An engine's process. It does not outlive the benchmark, even an interrupted one. */
public final class Child implements AutoCloseable {
  private final String name;
  private final Process process;
  private final Path log;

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

  public boolean alive() {
    return process.isAlive();
  }

  public long pid() {
    return process.pid();
  }

  /** Whether it ended well within the time. */
  public boolean succeeds(long time, TimeUnit unit) throws InterruptedException {
    return process.waitFor(time, unit) && process.exitValue() == 0;
  }

  /** Waits for it to end well, and returns what it printed. */
  public String finish() throws IOException, InterruptedException {
    if (!succeeds(1, TimeUnit.HOURS)) {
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
