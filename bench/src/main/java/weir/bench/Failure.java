package weir.bench;

/** A reason to stop that its message explains, with no stack trace. */
public final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1;

  public Failure(String message) {
    super(message);
  }
}
