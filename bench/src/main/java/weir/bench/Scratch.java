package weir.bench;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.stream.Stream;

/** A run's folder and name. Closing deletes the folder, and the topics that bear the name. */
public record Scratch(Path folder, Broker broker) implements AutoCloseable {
  /** Names the run's cluster, groups and topics. It is a plain SQL identifier too. */
  public String id() {
    return folder.getFileName().toString();
  }

  @Override
  public void close() throws IOException {
    broker.delete(topic -> topic.contains(id()));
    delete(folder);
  }

  /** Deletes a folder and all that is in it. */
  public static void delete(Path folder) throws IOException {
    try (Stream<Path> paths = Files.walk(folder)) {
      paths.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
    }
  }
}
