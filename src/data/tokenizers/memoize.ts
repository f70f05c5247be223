/**
 * Caches a function of text, and empties the cache when it is full. Tokenizing looks up every word, and an LRU cache's
 * bookkeeping makes a look-up two to three times slower.
 */
export function memoize<T>(compute: (text: string) => T, maxEntries: number, maxLength = Number.POSITIVE_INFINITY) {
  const cache = new Map<string, T>();
  return (text: string): T => {
    const cached = cache.get(text);
    if (cached !== undefined) return cached;
    const result = compute(text);
    if (cache.size >= maxEntries) cache.clear();
    if (text.length < maxLength) cache.set(text, result);
    return result;
  };
}
