// What the tests call inside a page of the user's app.

import type { TrainEvent, TrainOptions } from "../../src/browser/index.ts";

declare global {
  /** In the page: a small job on a File. */
  var job: TrainOptions;
  var eventsOf: (options: TrainOptions, onEvent?: (event: TrainEvent) => unknown) => Promise<TrainEvent[]>;
  /** Of the weights in a stored folder. */
  var digestOf: (folder: string) => Promise<string>;
  /** The class and message of the error with which `work` rejects. */
  var failureOf: (work: Promise<unknown>) => Promise<string>;
}

export function installHelpers(): void {
  const trainData = new File(["the quick brown fox jumps over the lazy dog. ".repeat(20)], "fox.txt");
  const sizes = { seqLen: 8, batchSize: 2, maxSteps: 8 };
  // The preset nano, but with narrow heads, whose attention SwiftShader compiles in a fifth of the time.
  const shape = { hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2, num_attention_heads: 8 };
  const model = [
    new File([JSON.stringify({ model_type: "llama", tie_word_embeddings: true, ...shape })], "config.json"),
  ];
  globalThis.job = { model, trainData, ...sizes, lr: 5e-3, logEvery: 1, tune: "off" };
  globalThis.eventsOf = async (options, onEvent) => {
    const events: TrainEvent[] = [];
    for await (const event of shadergrad.train(options)) {
      events.push(event);
      if ((await onEvent?.(event)) === "break") break;
    }
    return events;
  };
  globalThis.digestOf = async (folder: string): Promise<string> => {
    const file = (await shadergrad.readFolder(folder)).find(({ name }) => name === "model.safetensors") as File;
    return new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer())).join();
  };
  globalThis.failureOf = (work) =>
    work.then(
      () => "no error",
      (error) => {
        const kind = (["InputError", "GpuError"] as const).find((name) => error instanceof shadergrad[name]);
        return `${kind ?? "Error"}: ${error.message}`;
      },
    );
}
