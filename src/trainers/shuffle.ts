// A shuffle that is computed, not stored: any place in any epoch's order costs a few hashes, so a billion windows
// take no memory and a run resumes from its step number alone.
//
// A Feistel network permutes a square of side x side numbers: it splits a number into two digits, and in each round
// adds a hash of one digit to the other, which can always be undone. The square is a little larger than the count,
// so a result beyond the count goes through again until it lands inside ("cycle walking").

import { hash32 } from "../random.ts";

const ROUNDS = 8;
/** A smaller square has too few different rounds to make all orders about equally likely. */
const MIN_SIDE = 8;

/** The item at place `index` when `count` items are shuffled. Each seed and epoch has an order of its own. */
export function shuffledIndex(index: number, count: number, seed: number, epoch: number): number {
  if (!Number.isInteger(index) || index < 0 || !(index < count)) {
    throw new RangeError(`There is no place ${index} among ${count} items.`);
  }
  const side = Math.max(MIN_SIDE, Math.ceil(Math.sqrt(count)));
  const key = hash32(seed, epoch);
  let item = index;
  do {
    let low = item % side;
    let high = (item - low) / side;
    for (let round = 0; round < ROUNDS; round++) [high, low] = [low, (high + hash32(key, round, low)) % side];
    item = high * side + low;
  } while (item >= count);
  return item;
}
