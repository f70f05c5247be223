// What a lesson's code can import. It is the library itself, on a host whose files and GPU memory last for one run.

import { trainBpe } from "../../../../src/data/index.ts";
import type { Host } from "../../../../src/host.ts";
import * as shadergrad from "../../../../src/index.ts";
import { type LoadOptions, loadModelOn } from "../../../../src/inference/index.ts";
import { MemoryStore, readText } from "../../../../src/io/index.ts";
import {
  BUILT_IN_TEXT,
  openInputs,
  planOn,
  type TrainEvent,
  type TrainOptions,
  trainOn,
} from "../../../../src/runs/index.ts";
import { logMel } from "../../../../src/speech/index.ts";
import { installStarter, STARTER } from "../../preferences/starter.ts";
import { TOYS } from "../../toys/toys.ts";
import type { Canvas } from "./output.ts";
import { checkedRecord } from "./record.ts";

export type Library = ReturnType<typeof openLibrary>;

/** `gpu` gives the device that all runs borrow, so that each shader is compiled once. */
export function openLibrary(gpu: () => Promise<shadergrad.Device>, { print, plot, bars, heatmap, tokens }: Canvas) {
  const lent: shadergrad.Device[] = [];
  let closed = false;

  async function openDevice(): Promise<shadergrad.Device> {
    const device = (await gpu()).lend();
    if (closed) throw new Error("This run has ended.");
    lent.push(device);
    return device;
  }

  const host: Host = { store: new MemoryStore(), openDevice };

  async function hostFor({ model }: { model?: string }): Promise<Host> {
    if (model === STARTER) await installStarter(host.store);
    return host;
  }

  function train(options: TrainOptions = {}): AsyncGenerator<TrainEvent> {
    // A generator's errors do not say who called it.
    const { stack } = new Error();
    return (async function* () {
      try {
        yield* trainOn(await hostFor(options), { tune: "off", ...options });
      } catch (error) {
        if (error instanceof Error) error.stack += `\n${stack}`;
        throw error;
      }
    })();
  }

  async function mobyDick(): Promise<string> {
    return readText((await openInputs(host, [BUILT_IN_TEXT])).train[0]);
  }

  return {
    modules: {
      shadergrad: { ...shadergrad, openDevice },
      "shadergrad/browser": {
        train,
        loadModel: async (options: LoadOptions) => await loadModelOn(await hostFor(options), options),
      },
      "shadergrad/internal": {
        logMel,
        record: checkedRecord,
        trainBpe,
        plan: async (options: TrainOptions) => await planOn(await hostFor(options), options, { shown: 1 }),
      },
      lesson: {
        ...{ plot, bars, heatmap, tokens, mobyDick, STARTER, TOYS },
        console: { ...console, log: print, info: print, warn: print, error: print },
      },
    },
    close(): void {
      closed = true;
      for (const device of lent) device.destroy();
    },
  };
}
