// Where an error lies in code that the visitor wrote, which runs as a module at a blob address.

export function lineOf(error: unknown, address: string | undefined): number | undefined {
  const [, after] = (error as Error | undefined)?.stack?.split(`${address}:`) ?? [];
  if (after) return Number.parseInt(after, 10);
  // Code that does not parse has no stack. The browser knows the place, but tells only of an error that is reported.
  let line: number | undefined;
  const listen = (event: ErrorEvent): void => {
    event.preventDefault();
    event.stopImmediatePropagation();
    if (event.filename === address) line = event.lineno;
  };
  addEventListener("error", listen);
  reportError(error);
  removeEventListener("error", listen);
  return line;
}
