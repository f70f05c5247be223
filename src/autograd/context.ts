// A setting that holds while a function is traced, like a context manager in Python: `with torch.no_grad(): ...`.

export class Context<Value> {
  constructor(public value: Value) {}

  /** Runs `trace`, which must be synchronous, with another value. */
  with<T>(value: Value, trace: () => T): T {
    const outer = this.value;
    this.value = value;
    try {
      return trace();
    } finally {
      this.value = outer;
    }
  }
}
