// What a Vite app with no config ships: a small worker, and assets that it fetches only when it needs them.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { parquetWriteBuffer } from "hyparquet-writer";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import * as lazy from "../../src/lazy/index.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { type BuiltSite, serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";

let site: BuiltSite;
let scripts: string[];
beforeAll(async () => {
  site = await serveUserApp();
  scripts = readdirSync(join(site.folder, "dist/assets"));
});
afterAll(() => site?.close());

/** Without the hash that Vite adds. */
const nameOf = (path: string) => path.replace(/^.*\/|-[\w-]{8}\.js$/g, "");

test.each([
  ["index", 10_000],
  ["worker", 300_000],
])("the %s script is at most %d bytes gzipped", (name, most) => {
  const [script, ...others] = scripts.filter((script) => nameOf(script) === name);
  expect(others).toEqual([]);
  expect(gzipSync(readFileSync(join(site.folder, "dist/assets", script))).length).toBeLessThanOrEqual(most);
});

test.skipIf(skipChromium)(
  "a run fetches an asset only once its inputs call for it, and every asset loads",
  async () => {
    const browser = await launchChromium();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    const fetched: string[] = [];
    page.on("request", (request) => request.url().endsWith(".js") && fetched.push(nameOf(request.url())));
    await page.goto(site.url);
    await page.evaluate(installHelpers);

    /** The assets that are new once a run has read these settings. An array stands for a file's bytes. */
    async function neededBy(settings: Record<string, string | [name: string, bytes: number[]]>): Promise<string[]> {
      const events = await page.evaluate((settings) => {
        const inputs = Object.entries(settings).map(([key, value]) => [
          key,
          typeof value === "string" ? value : new File([Uint8Array.from(value[1])], value[0]),
        ]);
        return eventsOf({ ...job, ...Object.fromEntries(inputs) }, ({ type }) => type === "start" && "break");
      }, settings);
      expect(events.at(-1)?.type).toBe("start");
      return fetched.splice(0).sort();
    }
    const texts = Array(20).fill("the quick brown fox");
    const bytesOf = (text: string) => [...Buffer.from(text)];
    const parquet = parquetWriteBuffer({
      columnData: [{ name: "text", data: texts }],
      codec: "GZIP",
      compressors: { GZIP: (bytes) => gzipSync(bytes) },
    });
    const tokenizer = bytesOf(byteTokenizer().files["tokenizer.json"]);

    expect(await neededBy({})).toEqual(["index", "worker"]);
    expect(await neededBy({ trainData: ["a.csv", bytesOf(["text", ...texts].join("\n"))] })).toEqual(["csv"]);
    expect(await neededBy({ trainData: ["a.parquet", [...new Uint8Array(parquet)]] })).toEqual([
      "parquet",
      "parquet-codecs",
    ]);
    expect(await neededBy({ trainData: "builtin:moby-dick" })).toEqual(["glob", "moby-dick"]);
    expect(await neededBy({ tokenizer: ["tokenizer.json", tokenizer] })).toEqual(["tokenizers"]);

    // Each runs by itself, under the site's policy, and has the exports of its source.
    const assets = scripts.filter((script) => !["index", "worker"].includes(nameOf(script)));
    const exported = await Promise.all(
      assets.map((script) => page.evaluate<string[]>(`import("./assets/${script}").then(Object.keys)`)),
    );
    const sources = await Promise.all(Object.values(lazy).map((load) => load()));
    expect(exported.flat().sort()).toEqual(sources.flatMap(Object.keys).sort());
  },
);
