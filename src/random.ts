// Counter-based random numbers, as in JAX: there is no generator state. Each number is a hash of its coordinates (the
// seed, the epoch, a position), so a resumed run or another rank draws the same number without replaying earlier ones.

/** 32 well-mixed bits from any safe integers. Their order and their count both matter. */
export function hash32(...words: number[]): number {
  let hash = words.length;
  for (const word of words) {
    hash = mix((hash + 0x9e3779b9) ^ word);
    const high = Math.floor(word / 2 ** 32);
    if (high !== 0) hash = mix(hash ^ mix(high));
  }
  return hash >>> 0;
}

/** MurmurHash3's finaliser: a bijection in which each input bit flips about half of the output bits. */
export function mix(word: number): number {
  let bits = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}
