// The playground's starter model in a store in memory, installed as the page does it.

import { readFile } from "node:fs/promises";
import { onTestFinished, vi } from "vitest";
import { installStarter, STARTER } from "../../playground/src/preferences/starter.ts";
import { CausalLM } from "../../src/hf/index.ts";
import type { Host } from "../../src/host.ts";
import { openTrained } from "../../src/inference/index.ts";
import { memoryHost } from "../runs/fixtures.ts";

export { STARTER };

/** Under vitest, a file's address is its path in the project. */
export function serveStarter() {
  const fetch = vi.fn(async (url: string) => new Response(await readFile(new URL(`../..${url}`, import.meta.url))));
  vi.stubGlobal("fetch", fetch);
  onTestFinished(() => void vi.unstubAllGlobals());
  return fetch;
}

export async function hostWithStarter(): Promise<Host> {
  const host = await memoryHost();
  serveStarter();
  await installStarter(host.store);
  return host;
}

export async function modelIn(host: Host, name: string): Promise<CausalLM> {
  const model = new CausalLM(await host.openDevice(), await openTrained(host, { model: name }, {}));
  await model.load();
  return model;
}
