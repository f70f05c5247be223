/** Those of the `remote` models that are not `allowed`. A Hub model is allowed at any revision. */
export function unaskedAmong(remote: readonly string[], allowed: Iterable<string>): string[] {
  const withoutRevision = (name: string): string => name.replace(/^([\w./-]+)@.*/, "$1");
  const known = new Set([...allowed].map(withoutRevision));
  return remote.filter((name) => !known.has(withoutRevision(name)));
}
