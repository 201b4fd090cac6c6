package weir.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** An engine's process. It does not outlive the benchmark, even an interrupted one. */
final class Child implements AutoCloseable {
  private final Process process;
  private final Path log;

  Child(String name, List<String> command, Path folder) throws IOException {
    log = folder.resolve("log");
    process =
        new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile()).start();
    Runtime.getRuntime().addShutdownHook(new Thread(this::kill));
    System.out.printf("  %s is process %d%n", name, process.pid());
  }

  boolean alive() {
    return process.isAlive();
  }

  long pid() {
    return process.pid();
  }

  /** Whether it ended well within the time. */
  boolean succeeds(long time, TimeUnit unit) throws InterruptedException {
    return process.waitFor(time, unit) && process.exitValue() == 0;
  }

  /** A failure that quotes the end of the process's log. */
  Failure failure(String what) throws IOException {
    String text = Files.readString(log);
    return new Failure(what + "\n" + text.substring(Math.max(0, text.length() - 4000)));
  }

  private void kill() {
    process.destroyForcibly().onExit().join();
  }

  /** Asks first, so that a profiler inside the process can write its output. */
  @Override
  public void close() {
    process.destroy();
    process.onExit().completeOnTimeout(process, 30, TimeUnit.SECONDS).join();
    kill();
  }
}
