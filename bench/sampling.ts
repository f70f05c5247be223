// The host's time to draw a token at Qwen's vocabulary, on Dawn's null back end, which computes nothing.

import { create, globals } from "webgpu";
import { Compiler } from "../src/autograd/compile.ts";
import { persistentZeros } from "../src/autograd/parameters.ts";
import { openDevice } from "../src/index.ts";
import { type SamplingInputs, SeenIds, sampleTokens, samplingInputs } from "../src/models/sampling.ts";
import { type Figure, median } from "./figures.ts";

const VOCABULARY = 151_936;
const EVERY_FILTER = { temperature: 0.8, topK: 50, topP: 0.9, minP: 0.05, repetitionPenalty: 1.1 };

export async function samplingTime(tokens: number): Promise<Figure> {
  Object.assign(globalThis, globals);
  const device = await openDevice({ gpu: create(["backend=null"]) });
  const [logits, seen] = [persistentZeros(device, "logits", [1, VOCABULARY]), new SeenIds(1, VOCABULARY)];
  const program = new Compiler((inputs: SamplingInputs) => sampleTokens(logits, inputs));
  const times: number[] = [];
  for (let token = 0; token < tokens; token++) {
    const start = performance.now();
    const ids = await program.run([samplingInputs(device, EVERY_FILTER, [token / tokens], seen)]);
    seen.add(0, [await ids.item()]);
    times.push(performance.now() - start);
  }
  device.destroy();
  return { what: "Host time to sample a token", value: median(times), unit: " ms", atMost: 1 };
}
