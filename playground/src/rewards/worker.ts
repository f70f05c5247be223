// The worker in which a reward's code runs, as a real module.

import { expose } from "comlink";
import type { Reward } from "../../../src/runs/index.ts";
import { lineOf } from "../ui/error-line.ts";

let address: string;
let reward: Reward;

function explain(error: unknown): never {
  const line = lineOf(error, address);
  throw new Error(line ? `${error} (line ${line})` : String(error));
}

const service = {
  ready(): void {},

  async load(code: string): Promise<void> {
    address = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    reward = (await import(/* @vite-ignore */ address).catch(explain)).default;
    if (typeof reward !== "function")
      throw new Error("It must export a function, as in: export default ({ completion }) => completion.length;");
  },

  async score(sample: Parameters<Reward>[0]): Promise<number> {
    try {
      return await reward(sample);
    } catch (error) {
      return explain(error);
    }
  },
};

export type Service = typeof service;

expose(service);
