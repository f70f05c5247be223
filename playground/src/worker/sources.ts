// Everything that opening a model, or a run's step, would read. A run names its model, and an adapter its base.

import { isFetched } from "../../../src/hf/index.ts";
import type { Host } from "../../../src/host.ts";
import { isJsonObject, joinPath, readText } from "../../../src/io/index.ts";
import { readRunRecord } from "../../../src/runs/index.ts";
import { isStarter } from "../preferences/starter.ts";

type Browser = Host & { absolute(path: string): string };

/** It makes no request. */
export async function sourcesOf(host: Browser, model: string): Promise<{ local: string[]; remote: string[] }> {
  const [local, remote]: string[][] = [[], []];
  const names = new Set([model]);
  // A Set's iterator also visits what is added on the way.
  for (const name of names) {
    if (!isStarter(name) && (await isFetched(host, name))) remote.push(name);
    else {
      local.push(host.absolute(name));
      for (const named of await namedBy(host, name)) if (typeof named === "string") names.add(named);
    }
  }
  return { local, remote };
}

async function namedBy({ store }: Host, folder: string): Promise<unknown[]> {
  if ((await store.kind(folder)) !== "folder") return [];
  const config = (await readRunRecord(store, folder))?.config;
  if (config) {
    const saved = (await store.list(folder)).filter((name) => /^(final|checkpoint-\d+)$/.test(name));
    return [
      config.model,
      config.adapter,
      config.tokenizer,
      config.ref_model,
      ...saved.map((name) => joinPath(folder, name)),
    ];
  }
  const file = await store.open(joinPath(folder, "adapter_config.json")).catch(() => undefined);
  const adapter: unknown = file && JSON.parse(await readText(file));
  return isJsonObject(adapter) ? [adapter.base_model_name_or_path] : [];
}
