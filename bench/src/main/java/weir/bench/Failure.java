package weir.bench;

/** A reason to stop that its message explains, with no stack trace. */
final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1;

  Failure(String message) {
    super(message);
  }
}
