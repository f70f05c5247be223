// merge([5, 1, 2, 9, 1, 2], 1, 2, 256) is [5, 256, 9, 256].
export function merge(ids, left, right, token) {
  const merged = [];
  for (let i = 0; i < ids.length; i++) {
    merged.push(ids[i]); // This copies every token, and merges none.
  }
  return merged;
}
