// Native PyTorch, on CUDA if there is a GPU and else on the same cores. It shows what WebGPU costs, and is no peer.
// The work is in pytorch.py, which answers each line of JSON with one.

import { spawn, spawnSync } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { PARITY_ENVIRONMENT, pythonIn } from "../../test/parity/python.ts";
import type { StartProducts } from "../product.ts";
import { ADAMW, type StartContender, weightShapes } from "../workload.ts";

/** That of the parity tests, or else the one on PATH. */
export function pythonWithTorch(): string | undefined {
  const probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))";
  const candidates = [pythonIn(PARITY_ENVIRONMENT), "python3", "python"];
  return candidates.find((python) => spawnSync(python, ["-c", probe]).status === 0);
}

function open(): <Answer>(method: string, args?: object) => Promise<Answer> {
  const python = pythonWithTorch();
  if (!python) throw new Error("No Python has PyTorch. `npm run test:parity` installs it.");
  const script = fileURLToPath(new URL("pytorch.py", import.meta.url));
  const { stdin, stdout } = spawn(python, [script], { stdio: ["pipe", "pipe", "inherit"] });
  const answers = createInterface(stdout)[Symbol.asyncIterator]();
  return async (method, args = {}) => {
    stdin.write(`${JSON.stringify([method, args])}\n`);
    const { done, value } = await answers.next();
    if (done) throw new Error(`PyTorch ended in "${method}".`);
    return JSON.parse(value);
  };
}

function encode(values: Float32Array = new Float32Array()): string {
  return Buffer.from(values.buffer, values.byteOffset, values.byteLength).toString("base64");
}

export const start: StartContender = async (_, weights, { model, shape }) => {
  const call = open();
  const tensors = [...weightShapes(model)].map(([name, sizes]) => [name, encode(weights.get(name)), sizes]);
  await call("load_model", { tensors, model, adamw: ADAMW, ...shape });
  return {
    native: await call<string>("describe"),
    step: async ({ inputs, targets }) => Number(await call("step", { inputs: [...inputs], targets: [...targets] })),
  };
};

export const startProducts: StartProducts = async (_, { size, a, b }) => {
  const call = open();
  await call("load_operands", { size, a: encode(a), b: encode(b) });
  return {
    native: await call<string>("describe"),
    ways: async (form) => [() => call<void>("multiply", { form })],
    read: () => call<number[]>("read"),
  };
};
