// The runs in format-1/, as the first release left them after step 3 of 7. They stand for the runs on users' disks, so
// they are never made again: a change that breaks them needs code that still reads them. Today's rules change
// the rows of those named corrected-*. The speech run among them has the clips of format-1/speech.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { createStore, setMany } from "idb-keyval";
import { ROOT } from "../../scripts/commands.ts";

export const FROZEN = join(ROOT, "test/package/format-1");

/** Steps 4 to 7 of the same runs, unbroken. */
export const NEXT_LOSSES = {
  pretrain: [5.588718414306641, 4.9525980949401855, 4.949119567871094, 4.710167407989502],
  "own-task": [1.3290760517120361, 1.2440245151519775, 0.8976216316223145, 1.0304145812988281],
  dpo: [0.512975811958313, 0.4618384838104248, 0.682462751865387, 0.46828746795654297],
  speech: [10.769730567932129, 12.725968360900879, 7.835844039916992, 9.976534843444824],
  images: [5.240901402064732, 4.960955080778702, 5.007876804896763, 4.922107060750325],
  "windows-1252": [5.3769270579020185, 5.226564407348633, 5.243207613627116, 5.234392166137695],
};

/** By path, from `prefix` on. */
export function filesOf(folder: string, prefix = ""): Record<string, Buffer> {
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const files = names.filter((name) => statSync(join(folder, name)).isFile());
  return Object.fromEntries(
    files.map((name) => [prefix + name.replaceAll("\\", "/"), readFileSync(join(folder, name))]),
  );
}

export function amended(json: Buffer, change: object): string {
  return JSON.stringify({ ...JSON.parse(`${json}`), ...change });
}

/** Each line is a key and its value. They hold runs/dpo: LoRA in f16, with Muon. */
export function restoreBrowserStore(): Promise<void> {
  const lines = readFileSync(join(FROZEN, "browser-store.jsonl"), "utf8").trim().split("\n");
  const entries = lines.map((line) =>
    JSON.parse(line, (_, value) =>
      value?.base64 === undefined ? value : new Uint8Array(Buffer.from(value.base64, "base64")),
    ),
  );
  return setMany(entries, createStore("shadergrad", "files"));
}
