// What a loaded model keeps from one call of `train` to the next, besides its LoRA adapter: AdamW's state and the count
// of steps. Between calls these lie in the host's memory, so a model that only answers holds no optimizer on the GPU.

import type { CausalLM } from "../hf/causal-lm.ts";
import type { SaveOptions } from "../hf/save.ts";
import { checkTensors, loadTensors, saveTensors } from "../hf/weights.ts";
import type { Host } from "../host.ts";
import { openSafetensors } from "../io/safetensors.ts";
import { type ByteSource, blobSource, joinPath, readChunks } from "../io/store.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { Turns } from "./turns.ts";

/** A run's checkpoint has its optimizer under another name, since that belongs to the run's schedule and data. */
const STATE_FILE = "adamw_state.safetensors";

export class Learned {
  readonly turns = new Turns();
  /** The optimizer steps of the adapter's life. */
  steps = 0;
  /** The optimizer's state as a safetensors file. Undefined before the first step. */
  state: ByteSource | undefined;
  /** While the state is on the GPU instead. */
  live: readonly NamedTensor[] | undefined;
  isTraining = false;

  private constructor(readonly model: CausalLM) {}

  /** The state is read now, since its folder may be saved over or removed. */
  static async open({ store }: Host, model: CausalLM): Promise<Learned> {
    const learned = new Learned(model);
    const { adapterOrigin } = model.source;
    const path = adapterOrigin && joinPath(adapterOrigin, STATE_FILE);
    if (path && (await store.kind(path))) {
      learned.state = await inMemory(path, readChunks(await store.open(path)));
      learned.steps = Number((await openSafetensors(learned.state)).metadata.steps) || 0;
    }
    return learned;
  }

  /** The optimizer's state as it is now. */
  async currentState(): Promise<ByteSource | undefined> {
    return this.live ? snapshotOf(this.live, { steps: String(this.steps) }) : this.state;
  }

  async save(host: Host, folder: string, options?: SaveOptions): Promise<void> {
    const { saveModel } = await import("../hf/save.ts");
    await this.turns.alone(async () => {
      const state = options?.merged ? undefined : await this.currentState();
      await saveModel(host, this.model, folder, options, state && { [STATE_FILE]: readChunks(state) });
    });
  }
}

/** A copy of the tensors in the host's memory. */
export function snapshotOf(tensors: readonly NamedTensor[], metadata?: Record<string, string>): Promise<ByteSource> {
  return inMemory(STATE_FILE, saveTensors(tensors, "F32", metadata));
}

export async function restore(tensors: readonly NamedTensor[], snapshot: ByteSource): Promise<void> {
  const file = await openSafetensors(snapshot);
  checkTensors(tensors, file, undefined, "the LoRA adapter");
  await loadTensors(tensors, file);
}

async function inMemory(name: string, chunks: AsyncIterable<Uint8Array>): Promise<ByteSource> {
  const parts: Blob[] = [];
  for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
  return blobSource(name, new Blob(parts));
}
