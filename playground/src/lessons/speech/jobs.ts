// The worker's side of the speech lesson. Its run is kept in memory, so no copy of a recording outlasts the page.

import type { Context } from "../../../../src/browser/internal.ts";
import { InputError } from "../../../../src/errors.ts";
import type { Host } from "../../../../src/host.ts";
import { MemoryStore } from "../../../../src/io/index.ts";
import { mutex } from "../../../../src/mutex.ts";
import { type TrainEvent, type TrainOptions, trainOn } from "../../../../src/runs/index.ts";
import { GreedyDecoder, openRecognizer } from "../../../../src/speech/index.ts";
import { freeModels } from "../../worker/models.ts";

export interface Hearing {
  /** By id. The blank comes after them. */
  readonly pieces: readonly string[];
  /** The CTC head's: [frames, pieces + 1]. */
  readonly logits: Float32Array;
  readonly ctc: string;
  readonly tdt: string;
}

/** The newest checkpoint, on the GPU. */
let latest: (Awaited<ReturnType<typeof openRecognizer>> & { decoder: GreedyDecoder }) | undefined;

/** A model is not replaced while it listens, and it listens to one clip at a time. */
const inTurn = mutex();

async function adopt(host: Host, checkpoint: string): Promise<void> {
  const opened = await openRecognizer(host, { model: checkpoint });
  latest?.model.device.destroy();
  latest = { ...opened, decoder: new GreedyDecoder(opened.model.module) };
}

/** From each checkpoint event on, `hear` answers with those weights. */
export async function* trainOnClips(context: Context, options: TrainOptions): AsyncGenerator<TrainEvent> {
  freeModels();
  const host: Host = { store: new MemoryStore(), openDevice: context.host.openDevice };
  for await (const event of trainOn(host, { ...options, signal: context.signal })) {
    if (event.type === "checkpoint") await inTurn(() => adopt(host, event.path));
    yield event;
  }
}

/** `features` is one clip's log-mel frames. */
export function hear({ signal }: Context, features: Float32Array): Promise<Hearing> {
  return inTurn(async () => {
    signal.throwIfAborted();
    if (!latest || latest.model.device.failure) throw new InputError("The GPU has lost the model. Train it again.");
    const { decoder, source } = latest;
    const heard = await decoder.encode([features]);
    const textOf = async (head: "ctc" | "tdt"): Promise<string> =>
      source.vocabulary.decode((await decoder.decode(heard, head))[0]).trim();
    const logits = heard[0].ctc as Float32Array;
    return { pieces: source.vocabulary.pieces, logits, ctc: await textOf("ctc"), tdt: await textOf("tdt") };
  });
}
