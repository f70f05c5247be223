// The five collectives against plain arithmetic. Every rank can work out what the others hold.

import assert from "node:assert/strict";

/** Elements in a part. The last makes more than one chunk of either transport. */
const lengthsFor = (size) => [0, 1, 7, 256, 5001, Math.ceil(2 ** 20 / size) + 3];
const [MARGIN, UNTOUCHED] = [3, 77];

/** Whole numbers, so their sums are exact in any order. */
const valueAt = (rank, index) => (rank * 37 + index * 11 + (index >> 8)) % 251;

/** Gives `call` a view into a larger array. Where `after` has no answer, any value is right. */
async function check(whole, call, before, after) {
  const view = whole.fill(UNTOUCHED).subarray(MARGIN, -MARGIN);
  for (let i = 0; i < view.length; i++) view[i] = before(i);
  await call(view);
  for (let i = 0; i < view.length; i++) {
    if (view[i] !== (after(i) ?? view[i]))
      assert.fail(`${call}: ${view[i]} at ${i} of ${view.length}, not ${after(i)}`);
  }
  assert.ok([...whole.subarray(0, MARGIN), ...whole.subarray(-MARGIN)].every((value) => value === UNTOUCHED));
}

export async function checkArithmetic(collective) {
  const { rank, size } = collective;
  const floats = (length) => new Float32Array(length + 2 * MARGIN);
  const bytes = (length) => new Uint8Array(length + 2 * MARGIN);
  const own = (i) => valueAt(rank, i);
  const sum = (i) => {
    let total = 0;
    for (let other = 0; other < size; other++) total += valueAt(other, i);
    return total;
  };

  for (const length of lengthsFor(size)) {
    for (const total of [length, length * size]) await check(floats(total), (x) => collective.allReduce(x), own, sum);
    const ownSum = (i) => (Math.floor(i / length) === rank ? sum(i) : undefined);
    await check(floats(length * size), (x) => collective.reduceScatter(x), own, ownSum);

    const part = length > 10_000 ? 4 * length + 1 : length;
    const owner = (i) => Math.floor(i / part);
    await check(
      bytes(part * size),
      (x) => collective.allGather(x),
      own,
      (i) => valueAt(owner(i), i),
    );
    await check(
      bytes(part * size),
      (x) => collective.allToAll(x),
      own,
      (i) => valueAt(owner(i), rank * part + (i % part)),
    );
    const root = (length + 1) % size;
    await check(
      bytes(part * size),
      (x) => collective.broadcast(x, root),
      own,
      (i) => valueAt(root, i),
    );
  }

  // These sums are rounded, so their bits depend on the order. It must be the same on all ranks, and each time.
  for (const length of [101, 100_001]) {
    const results = [0, 1].map(() => Float32Array.from({ length }, (_, i) => Math.sin(i + rank) * 10 ** (rank % 4)));
    for (const values of results) await collective.allReduce(values);
    const first = results[0].slice();
    await collective.broadcast(new Uint8Array(first.buffer), 0);
    for (const values of results) assert.deepEqual(values, first);
  }
}
