// Tokenizes rows on all cores. Each thread reads all of the files, which is quick, and encodes its share of the batches.

import { on } from "node:events";
import { availableParallelism, freemem } from "node:os";
import { Worker } from "node:worker_threads";
import { expose } from "comlink";
import { type EncodingJob, packBatches } from "../../src/data/index.ts";
import { InputError } from "../../src/errors.ts";
import type { ByteSource } from "../../src/io/index.ts";
import type { Answer, ReadFile, ThreadData } from "./row-thread.ts";

const PROGRAM = new URL("row-thread.js", import.meta.url);
/** A thread is worth starting for this much data. With a large vocabulary, it takes up to this much memory. */
const DATA_PER_THREAD = 2 ** 19;
const MEMORY_PER_THREAD = 2 ** 30;
/** Batches that a thread encodes before they are asked for. */
const AHEAD = 4;

export async function* packOnThreads(
  job: EncodingJob,
  files: readonly ByteSource[],
  signal?: AbortSignal,
): AsyncIterable<Uint8Array> {
  const dataBytes = files.reduce((sum, { size }) => sum + size, 0);
  const memory = Math.min(freemem(), process.constrainedMemory() || Infinity);
  const count = Math.floor(Math.min(availableParallelism(), dataBytes / DATA_PER_THREAD, memory / MEMORY_PER_THREAD));
  signal?.throwIfAborted();
  // A thread cannot load TypeScript.
  if (count < 2 || import.meta.url.endsWith(".ts"))
    return yield* packBatches(job, files, { index: 0, count: 1 }, signal);

  const threads = Array.from({ length: count }, (_, index) => {
    const { port1, port2: port } = new MessageChannel();
    expose(((file, offset, length) => files[file].read(offset, length)) satisfies ReadFile, port1);
    const described = files.map(({ name, size, encoding }) => ({ name, size, encoding }));
    const workerData: ThreadData = { job, files: described, share: { index, count }, port };
    const worker = new Worker(PROGRAM, { workerData, transferList: [port as never], execArgv: [] });
    for (let i = 0; i < AHEAD; i++) worker.postMessage("next");
    return { worker, answers: on(worker, "message", { signal }) };
  });
  try {
    for (let batch = 0; ; batch++) {
      const { worker, answers } = threads[batch % count];
      const [{ bytes, error }] = (await answers.next()).value as Answer[];
      if (error) throw Object.assign(error.name === "InputError" ? new InputError() : new Error(), error);
      if (!bytes) return;
      worker.postMessage("next");
      yield bytes;
    }
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    await Promise.all(threads.map(({ worker, answers }) => worker.terminate().then(() => answers.return?.())));
  }
}
