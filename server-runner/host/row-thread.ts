// A thread of row-threads.ts. It answers each message with the next batch of its share.

import { parentPort, workerData } from "node:worker_threads";
import { wrap } from "comlink";
import { type EncodingJob, packBatches, type Share } from "../../src/data/index.ts";
import type { ByteSource } from "../../src/io/index.ts";

export type ReadFile = (file: number, offset: number, length: number) => Promise<Uint8Array>;

export interface ThreadData {
  readonly job: EncodingJob;
  readonly files: readonly Omit<ByteSource, "read">[];
  readonly share: Share;
  /** Leads to a `ReadFile`, since a file may be a Blob that only the main thread has. */
  readonly port: MessagePort;
}

/** Empty after the last batch. */
export type Answer = { bytes?: Uint8Array; error?: Pick<Error, "name" | "message" | "stack"> };

const { job, files, share, port }: ThreadData = workerData;
const read = wrap<ReadFile>(port);
const sources = files.map((file, index): ByteSource => ({ ...file, read: (at, length) => read(index, at, length) }));
const batches = packBatches(job, sources, share);
const answer = (message: Answer): void => parentPort?.postMessage(message);

parentPort?.on("message", () =>
  batches.next().then(
    ({ value }) => answer({ bytes: value }),
    ({ name, message, stack }) => answer({ error: { name, message, stack } }),
  ),
);
