import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { InputError } from "../../src/errors.ts";
import { type FetchOptions, fetchModel, type HubSettings } from "../../src/io/hub/hub.ts";
import { isRemoteModel } from "../../src/io/hub/model-names.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { serveHub } from "./hub-server.ts";

const WEIGHTS = Array.from({ length: 2000 }, (_, index) => index).join();
const TEXTS = { "config.json": '{"model_type":"llama"}', "tokenizer.json": "{}" };
const MODEL = { ...TEXTS, "model.safetensors": WEIGHTS };
const indexOf = (...shards: string[]) => ({
  "model.safetensors.index.json": JSON.stringify({ weight_map: { ...shards } }),
});
const SHARDED = { ...TEXTS, ...indexOf("a.safetensors", "b.safetensors"), "a.safetensors": "A", "b.safetensors": "B" };
const ADAPTER = { "adapter_config.json": "{}", "adapter_model.safetensors": "lora" };
const TOKEN = "hf_secret";

async function setUp(files: Record<string, string> = MODEL) {
  const hub = await serveHub({ ...files, "README.md": "unread", "pytorch_model.bin": "unread" });
  const cache = temporaryFolder();
  /** What the fetched folder holds. */
  async function get({ name = "owner/model", ...rest }: Partial<{ name: string } & HubSettings & FetchOptions> = {}) {
    const settings = { endpoint: hub.url, cache, ...rest };
    const folder = await fetchModel(new FileStore(), settings, name, { weights: true, ...rest });
    return Object.fromEntries(readdirSync(folder).map((file) => [file, readFileSync(join(folder, file), "utf8")]));
  }
  const stored = () => readdirSync(join(cache, "owner/model", hub.commit())).sort();
  return { hub, cache, get, stored };
}

function reply(status: number, headers = {}, body = "") {
  return (_: IncomingMessage, response: ServerResponse) => response.writeHead(status, headers).end(body);
}

/** Sends the first `count` of the bytes that were asked for, and hangs up. */
function cutAfter(count: number, headers = {}) {
  return ({ headers: { range } }: IncomingMessage, response: ServerResponse) => {
    const rest = WEIGHTS.slice(Number(/\d+/.exec(range ?? "0")));
    response.writeHead(range ? 206 : 200, { "content-length": rest.length, ...headers });
    response.write(rest.slice(0, count), () => setTimeout(() => response.destroy(), 100));
  };
}

function endless(_: IncomingMessage, response: ServerResponse): void {
  const more = () => response.write(Buffer.alloc(2 ** 20, " "));
  response.on("drain", more);
  more();
}

/** Records the waits between tries, and cuts them short. The idle timeouts are left alone. */
function skipWaits(): number[] {
  const waits: number[] = [];
  const real = setTimeout;
  vi.stubGlobal("setTimeout", (callback: () => void, ms: number) => {
    if (callback.name === "wake") waits.push(ms);
    return real(callback, callback.name === "wake" ? 0 : ms);
  });
  onTestFinished(() => void vi.unstubAllGlobals());
  return waits;
}

test("ids and URLs are remote, and paths are not", () => {
  const remote = ["a/b", "Qwen/Qwen2.5-0.5B", "a/b@v1.0", "a/b@refs/pr/1", "https://example.com/m/"];
  const local = ["nano", "./a", "../a", "/a/b", "a/b/c", "a/..", "a/b/", "C:\\a", "~/a", "a/config.json", "a b/c"];
  expect([...remote, ...local].filter(isRemoteModel)).toEqual(remote);
});

describe("from the Hub", () => {
  test.each([
    ["a model", MODEL],
    ["shards", SHARDED],
    ["an adapter", ADAPTER],
  ])("it fetches %s, and nothing that is not read", async (_, files) => {
    const { get } = await setUp({ ...files, "consolidated.safetensors": "unread" });
    expect(await get()).toEqual(files);
  });

  test("the weights can be left for later, and their progress is reported", async () => {
    const { get } = await setUp();
    expect(await get({ weights: false })).toEqual(TEXTS);
    await expect(get({ offline: true })).rejects.toThrow("HF_HUB_OFFLINE");
    const onProgress = vi.fn();
    expect(await get({ onProgress })).toEqual(MODEL);
    expect(onProgress).toHaveBeenLastCalledWith({ file: "model.safetensors", done: 8889, total: 8889 });
  });

  test("a second use downloads nothing, and a new commit is seen", async () => {
    const { hub, get } = await setUp();
    const pinned = `owner/model@${hub.commit()}`;
    await get({ name: pinned });
    hub.requests.length = 0;
    for (const name of [pinned, "owner/model", "owner/model@refs/pr/1"]) expect(await get({ name })).toEqual(MODEL);
    expect(hub.requests.map(({ path }) => path.split("/revision/")[1])).toEqual(["main", "refs%2Fpr%2F1"]);
    hub.files["model.safetensors"] = "better";
    expect(await get()).toEqual({ ...TEXTS, "model.safetensors": "better" });
    expect(await get({ name: pinned })).toEqual(MODEL);
  });

  test("the cache is used offline, and at once when the Hub is down", async () => {
    const { hub, get } = await setUp(SHARDED);
    await get();
    const waits = skipWaits();
    hub.requests.length = 0;
    expect(await get({ offline: true })).toEqual(SHARDED);
    expect(hub.requests).toEqual([]);
    hub.intercept(/api/, reply(503));
    expect(await get()).toEqual(SHARDED);
    await hub.close();
    expect(await get()).toEqual(SHARDED);
    expect(waits).toEqual([]);
  });

  test("fetches at the same time, and a damaged listing, do no harm", async () => {
    const { cache, get } = await setUp();
    for (const files of await Promise.all([get(), get(), get()])) expect(files).toMatchObject(MODEL);
    writeFileSync(join(cache, "owner/model/refs/main.json"), "{");
    expect(await get()).toEqual(MODEL);
  });

  test("the token goes to the Hub, and not to its CDN or a model's URL", async () => {
    const { hub, get } = await setUp();
    await get({ token: `${TOKEN}\n` });
    const seen = () => [...new Set(hub.requests.splice(0).map(({ cdn, token }) => `${cdn ? "CDN" : "Hub"} ${token}`))];
    expect(seen()).toEqual([`Hub Bearer ${TOKEN}`, "CDN undefined"]);
    await get({ token: TOKEN, name: `${hub.url}/folder` });
    expect(seen()).toEqual(["Hub undefined"]);
  });

  test.each([301, 302, 307, 308])("a redirect by %i keeps the token only while it stays on the Hub", async (status) => {
    const [{ hub, get }, other] = [await setUp(), await serveHub({})];
    const file = `/owner/model/resolve/${hub.commit()}/tokenizer.json`;
    hub.intercept(/api/, reply(status, { location: "/api/models/owner/model/revision/main?blobs=true" }));
    hub.intercept(/tokenizer/, reply(status, { location: `${other.url}/away` }));
    other.intercept(/away/, reply(status, { location: hub.url + file }));
    expect(await get({ token: TOKEN })).toEqual(MODEL);
    const tokensFor = (end: string) => hub.requests.filter(({ path }) => path.endsWith(end)).map(({ token }) => token);
    expect(tokensFor("/main")).toEqual([`Bearer ${TOKEN}`, `Bearer ${TOKEN}`]);
    expect(tokensFor(file)).toEqual([`Bearer ${TOKEN}`, undefined]);
    expect(other.requests).toMatchObject([{ path: "/away", token: undefined }]);
  });

  test("a listing's other names are never asked for or written", async () => {
    const { hub, cache, get } = await setUp({ ...MODEL, "../config.json": "x", "/x": "x", "modeling.py": "x" });
    expect(await get()).toEqual(MODEL);
    expect(hub.requests.filter(({ path }) => path.includes("resolve"))).toHaveLength(3);
    expect(readdirSync(join(cache, "owner/model")).sort()).toEqual([hub.commit(), "refs"].sort());
  });
});

describe("on a poor connection", () => {
  test("it backs off, for as long as Retry-After says", async () => {
    const { hub, get } = await setUp();
    const waits = skipWaits();
    hub.intercept(/api/, reply(500), (_, response) => response.destroy(), reply(429, { "retry-after": "7" }));
    hub.intercept(/cdn/, reply(503));
    expect(await get()).toEqual(MODEL);
    expect(waits).toEqual([250, 500, 7000, 250]);
  });

  test("it waits for the end of the RateLimit window that is spent, and says so", async () => {
    const { hub, get } = await setUp();
    const [waits, onProgress] = [skipWaits(), vi.fn()];
    hub.intercept(/api/, reply(429, { ratelimit: '"pages";r=9;t=200, "api";r=0;t=55' }));
    hub.intercept(
      /config/,
      reply(503, { ratelimit: '"resolvers";r=10;t=99' }),
      reply(429, { ratelimit: '"resolvers"; r=0; t=300' }),
    );
    expect(await get({ onProgress })).toEqual(MODEL);
    expect(waits).toEqual([56_000, 250, 301_000]);
    expect(onProgress.mock.calls[0][0].file).toBe("owner/model in 56 s (rate limit)");
  });

  test("it gives up in the end, and at once if the wait would be hours", async () => {
    const { hub, get } = await setUp();
    const waits = skipWaits();
    hub.intercept(/api/, reply(429, { "retry-after": new Date(Date.now() + 1e7).toUTCString() }));
    await expect(get()).rejects.toThrow("status 429");
    await hub.close();
    await expect(get()).rejects.toThrow(/^Cannot fetch .*ECONNREFUSED/);
    expect(waits).toEqual([250, 500, 1000, 2000, 4000]);
  });

  test("a download resumes where it was cut, however often", async () => {
    const { hub, get } = await setUp();
    skipWaits();
    hub.intercept(/cdn/, ...Array(7).fill(cutAfter(1000)));
    expect(await get()).toEqual(MODEL);
    expect(hub.requests.at(-1)).toMatchObject({ cdn: true, range: "bytes=7000-" });
  });

  test("a server that ignores the range gives the same file", async () => {
    const { hub, get } = await setUp();
    skipWaits();
    hub.intercept(/cdn/, cutAfter(1000), reply(200, {}, WEIGHTS));
    expect(await get()).toEqual(MODEL);
  });

  test("a part that starts early is trimmed, and one that starts late is refused", async () => {
    const { hub, get } = await setUp();
    skipWaits();
    const part = (start: number) => reply(206, { "content-range": `bytes ${start}-8888/8889` }, WEIGHTS.slice(start));
    // From a URL there is no checksum that would notice.
    const name = `${hub.url}/folder`;
    hub.intercept(/\/model.safetensors$/, reply(200), cutAfter(1000), part(1024));
    await expect(get({ name })).rejects.toThrow("arrived damaged");
    hub.intercept(/\/model.safetensors$/, reply(200), cutAfter(1000), part(512));
    expect(await get({ name })).toEqual(MODEL);
  });

  test("an endless download and a redirect loop are given up", async () => {
    const { hub, get, stored } = await setUp();
    skipWaits();
    hub.intercept(/cdn/, endless);
    await expect(get()).rejects.toThrow("arrived damaged");
    expect(stored()).toEqual(Object.keys(TEXTS));
    hub.intercept(/safetensors/, ...Array(200).fill(reply(302, { location: "model.safetensors" })));
    await expect(get()).rejects.toThrow(/^Cannot fetch .*redirect/);
  });

  test.each([false, true])("a wrong checksum keeps nothing (mirror: %s)", async (mirror) => {
    const { hub, get, stored } = await setUp();
    hub.mirror = mirror;
    const head = reply(200, { etag: `"${createHash("sha256").update(WEIGHTS).digest("hex")}"` });
    hub.intercept(/safetensors/, ...(mirror ? [head] : []), reply(200, {}, WEIGHTS.replace("7", "8")));
    await expect(get()).rejects.toThrow("arrived damaged");
    expect(stored()).toEqual(Object.keys(TEXTS));
    expect(await get()).toEqual(MODEL);
  });

  test("an abort ends a download or a wait with its reason, and keeps no part of a file", async () => {
    const { hub, get, stored } = await setUp();
    const [reason, first, second] = [new Error("my reason"), new AbortController(), new AbortController()];
    hub.intercept(/cdn/, (_, response) => response.write("0,1"));
    const onProgress = ({ file }: { file: string }) => file === "model.safetensors" && first.abort(reason);
    await expect(get({ signal: first.signal, onProgress })).rejects.toBe(reason);
    hub.intercept(/cdn/, (request, response) => {
      reply(429, { "retry-after": "290" })(request, response);
      setTimeout(() => second.abort(reason), 50);
    });
    await expect(get({ signal: second.signal })).rejects.toBe(reason);
    expect(stored()).toEqual(Object.keys(TEXTS));
  });
});

describe("from a URL", () => {
  test("it is cached until a shard changes, and when the server is gone", async () => {
    const { hub, get } = await setUp(SHARDED);
    const name = `${hub.url}/folder/`;
    hub.intercept(/chat_template/, reply(200, { "content-type": "text/html" }));
    hub.intercept(/adapter_config/, reply(403));
    expect(await get({ name })).toEqual(SHARDED);
    const onProgress = vi.fn();
    expect(await get({ name, onProgress })).toEqual(SHARDED);
    expect(onProgress).not.toHaveBeenCalled();
    hub.files["b.safetensors"] = "C";
    expect(await get({ name })).toEqual({ ...SHARDED, "b.safetensors": "C" });
    await hub.close();
    expect(await get({ name })).toEqual({ ...SHARDED, "b.safetensors": "C" });
  });

  test("files without an ETag or a date are fetched each time", async () => {
    const { hub, get } = await setUp();
    for (const text of ["old", "new"]) {
      hub.intercept(/\/model.safetensors$/, reply(200), reply(200, {}, text));
      expect(await get({ name: `${hub.url}/folder` })).toEqual({ ...TEXTS, "model.safetensors": text });
    }
  });

  test("halves of two versions are never joined", async () => {
    const { hub, get } = await setUp();
    skipWaits();
    hub.intercept(/\/model.safetensors$/, reply(200), cutAfter(1000, { etag: '"old"' }));
    await expect(get({ name: `${hub.url}/folder` })).rejects.toThrow("changed during its download");
  });
});

describe("mistakes are InputErrors that hold no secret", () => {
  async function expectMistake(work: Promise<unknown>, message: RegExp): Promise<void> {
    const error = await work.catch((caught) => caught);
    expect(error).toBeInstanceOf(InputError);
    expect(error.message).toMatch(message);
    expect(`${error.stack} ${error.cause}`).not.toContain(TOKEN);
  }

  test("names, tokens and addresses", async () => {
    const { hub, get } = await setUp();
    await expectMistake(get({ name: "runs/first" }), /no such file or folder, and .* has no such model/);
    hub.intercept(/config/, reply(401), reply(403));
    await expectMistake(get(), /gated or private.* set HF_TOKEN/);
    await expectMistake(get({ token: TOKEN }), /gated or private.*HF_TOKEN.* is valid/);
    await expectMistake(get({ token: `${TOKEN}\nx` }), /HF_TOKEN.* holds a character/);
    await expectMistake(get({ name: "owner/model@a/../../b" }), /not a branch/);
    await expectMistake(get({ endpoint: "mirror" }), /HF_ENDPOINT/);
    await expectMistake(get({ name: hub.url.replace("//", `//me:${TOKEN}@`) }), /no password/);
    await expectMistake(get({ name: `${hub.url}/elsewhere` }), /not a model/);
    hub.intercept(/api/, reply(200, {}, '{"sha":"../up","siblings":[]}'));
    await expectMistake(get(), /did not answer as a Hugging Face Hub/);
    hub.intercept(/api/, ({ headers }, response) => response.end(headers.authorization));
    await expectMistake(get({ token: TOKEN }), /did not answer as a Hugging Face Hub/);
  });

  test.each([
    [TEXTS, /has a config, but no model.safetensors/],
    [{ ...TEXTS, ...indexOf("../a.safetensors") }, /in the same folder/],
    [{ ...TEXTS, ...indexOf("a.safetensors") }, /lacks a.safetensors/],
  ])("weights that are missing or outside the folder (%#)", async (files, message) => {
    const { get } = await setUp(files);
    await expectMistake(get(), message);
    expect(await get({ weights: false })).toMatchObject(TEXTS);
  });
});

test("a tokenizer's named chat templates are fetched", async () => {
  const file = "additional_chat_templates/tool_use.jinja";
  const { hub, cache } = await setUp({ ...MODEL, [file]: "tools" });
  const folder = await fetchModel(new FileStore(), { endpoint: hub.url, cache }, "owner/model", { weights: false });
  expect(readFileSync(join(folder, file), "utf8")).toBe("tools");
});

test("a pinned id keeps its commit after the branch has moved and was fetched again", async () => {
  const { hub, get } = await setUp();
  const commits = {};
  await get({ commits });
  expect(commits).toEqual({ "owner/model": hub.commit() });
  hub.files["model.safetensors"] = "newer";
  expect((await get())["model.safetensors"]).toBe("newer");
  expect(await get({ commits, offline: true })).toEqual(MODEL);
});
