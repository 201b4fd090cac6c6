package weir.bench;

/** A reason to stop that its message explains, with no stack trace. */
public final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The message is all that the user sees. */
  public Failure(String message) {
    super(message);
  }
}
