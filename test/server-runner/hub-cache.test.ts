// Node's side of the Hub: huggingface_hub's cache, login and variables. test/parity/hub.test.ts meets the real library.

import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { failureOf } from "../../server-runner/cli/failure.ts";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { hubSettings } from "../../server-runner/host/hub-settings.ts";
import { type FetchOptions, fetchModel, fetchRepository, type HubSettings } from "../../src/io/hub/hub.ts";
import { serveHub } from "../io/hub-server.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { MAIN } from "./runner-process.ts";

const WEIGHTS = Array.from({ length: 2000 }, (_, index) => index).join();
const SHA256 = createHash("sha256").update(WEIGHTS).digest("hex");
const TEXTS = { "config.json": '{"model_type":"llama"}', "tokenizer.json": "{}" };
const MODEL = { ...TEXTS, "model.safetensors": WEIGHTS };
const store = new FileStore();

function setEnv(variables: Record<string, string>): void {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

function writeAll(folder: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(folder, name)), { recursive: true });
    fs.writeFileSync(join(folder, name), text);
  }
}

async function setUp(files: Record<string, string> = MODEL) {
  const [hub, home] = [await serveHub({ ...files }), temporaryFolder()];
  const unset = "HF_HOME HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_DISABLE_SYMLINKS";
  setEnv(Object.fromEntries(unset.split(" ").map((name) => [name, ""])));
  setEnv({ XDG_CACHE_HOME: home, HF_ENDPOINT: hub.url, HF_HUB_DISABLE_IMPLICIT_TOKEN: "" });
  const repository = join(home, "huggingface/hub/models--owner--model");
  /** What the fetched folder holds. */
  async function get(rest: Partial<HubSettings & FetchOptions> = {}) {
    const folder = await fetchModel(store, { ...hubSettings(), ...rest }, "owner/model", { weights: true, ...rest });
    return Object.fromEntries(
      fs.readdirSync(folder).map((file) => [file, fs.readFileSync(join(folder, file), "utf8")]),
    );
  }
  /** The files that were asked for since the last call. */
  const downloads = () => hub.requests.splice(0).flatMap(({ path }) => /resolve\/\w+\/(.*)/.exec(path)?.[1] ?? []);
  const snapshot = join(repository, "snapshots", hub.commit());
  return {
    hub,
    home,
    repository,
    snapshot,
    get,
    downloads,
    partial: join(repository, `blobs/${SHA256}.resume.incomplete`),
  };
}

describe("the cache", () => {
  test.each([false, true])("has blobs, relative links and refs (mirror: %s)", async (mirror) => {
    const { hub, repository, snapshot, get } = await setUp();
    hub.mirror = mirror;
    expect(await get()).toEqual(MODEL);
    expect(fs.readlinkSync(join(snapshot, "model.safetensors"))).toBe(`../../blobs/${SHA256}`);
    // printf {} | git hash-object --stdin
    expect(fs.readlinkSync(join(snapshot, "tokenizer.json"))).toBe(
      "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b",
    );
    expect(fs.readFileSync(join(repository, "refs/main"), "utf8")).toBe(hub.commit());
    expect(fs.readdirSync(join(repository, "blobs"))).toHaveLength(3);
  });

  test("a new commit downloads only what changed, a pin keeps the old one, and a deleted blob comes back", async () => {
    const { hub, repository, get, downloads } = await setUp();
    const commits = {};
    await get({ commits });
    hub.files["tokenizer.json"] = "[]";
    downloads();
    expect(await get()).toEqual({ ...MODEL, "tokenizer.json": "[]" });
    expect(await get({ commits })).toEqual(MODEL);
    expect(downloads()).toEqual(["tokenizer.json"]);
    fs.rmSync(join(repository, "blobs", SHA256));
    await expect(get({ offline: true })).rejects.toThrow(`${repository} (model.safetensors is missing)`);
    expect(await get()).toMatchObject({ "model.safetensors": WEIGHTS });
  });

  test("without symlinks each file is stored once", async () => {
    const { repository, snapshot, get } = await setUp();
    setEnv({ HF_HUB_DISABLE_SYMLINKS: "1" });
    expect(await get()).toEqual(MODEL);
    expect(fs.lstatSync(join(snapshot, "model.safetensors")).isFile()).toBe(true);
    expect(fs.readdirSync(join(repository, "blobs"))).toEqual([]);
  });

  test("a data set has its own folder and pin, and is known offline", async () => {
    const { hub, home } = await setUp({ "data/a.jsonl": "a", "data/b.jsonl": "b" });
    const [repository, commits] = [{ type: "dataset", name: "owner/data" } as const, {}];
    const get = (offline: boolean) =>
      fetchRepository(store, { ...hubSettings(), commits, offline }, repository, () => ["data/a.jsonl"]);
    const folder = join(home, "huggingface/hub/datasets--owner--data/snapshots", hub.commit());
    for (const offline of [false, true]) {
      expect(await get(offline)).toEqual({ commit: hub.commit(), folder, files: ["data/a.jsonl", "data/b.jsonl"] });
    }
    expect(fs.readFileSync(join(folder, "data/a.jsonl"), "utf8")).toBe("a");
    expect(commits).toEqual({ "datasets/owner/data": hub.commit() });
  });

  test("another program's snapshot is used as it is offline, and completed online", async () => {
    const { hub, repository, snapshot, get, downloads } = await setUp({ ...MODEL, "chat_template.jinja": "chat" });
    writeAll(repository, { "refs/main": hub.commit() });
    writeAll(snapshot, TEXTS);
    await expect(get({ offline: true })).rejects.toThrow("HF_HUB_OFFLINE");
    writeAll(snapshot, MODEL);
    expect(await get({ offline: true })).toEqual(MODEL);
    hub.intercept(/api/, (_, response) => response.writeHead(401).end());
    expect(await get()).toEqual(MODEL);
    const tree = JSON.stringify({ format_version: 1, files: hub.files });
    writeAll(repository, { [`trees/${hub.commit()}.json`]: tree });
    await expect(get({ offline: true })).rejects.toThrow("chat_template.jinja is missing");
    expect(await get()).toEqual(hub.files);
    expect(downloads()).toEqual(["chat_template.jinja"]);
  });

  test("what release 0.1 cached opens offline, and is not downloaded again", async () => {
    const { hub, home, get, downloads } = await setUp({ ...MODEL, "added_tokens.json": "{}" });
    const files = Object.fromEntries(Object.entries(hub.files).map(([name, { length }]) => [name, { size: length }]));
    const old = join(home, "shadergrad/hub/owner/model");
    writeAll(old, { "refs/main.json": JSON.stringify({ version: hub.commit(), files }) });
    writeAll(join(old, hub.commit()), MODEL);
    expect(await get({ offline: true })).toEqual(MODEL);
    expect(await get({ offline: true, sharedCaches: undefined })).toEqual(MODEL); // As in a browser.
    await get();
    expect(downloads()).toEqual(["added_tokens.json"]);
    hub.files["model.safetensors"] = "newer";
    for (const offline of [false, true]) expect(await get({ offline })).toEqual(hub.files);
  });

  test("a read-only one is used, and what it lacks goes to the user's own folder", async () => {
    const { hub, home, get, downloads } = await setUp();
    await get({ weights: false });
    downloads();
    const shared = join(home, "huggingface");
    const all = () => ["", ...fs.readdirSync(shared, { recursive: true, encoding: "utf8" })].sort();
    const before = all();
    const setMode = (mode: number) => before.map((name) => fs.chmodSync(join(shared, name), mode));
    fs.chmodSync(home, 0o777);
    setMode(0o555);
    // No permission binds root.
    const user = process.geteuid?.() ?? 1;
    if (user === 0) process.seteuid?.(65534);
    try {
      for (const offline of [true, false]) expect(await get({ weights: false, offline })).toEqual(TEXTS);
      expect(fs.existsSync(join(home, "shadergrad"))).toBe(false);
      for (const offline of [false, true]) expect(await get({ offline })).toEqual(hub.files);
    } finally {
      if (user === 0) process.seteuid?.(0);
      setMode(0o755);
    }
    expect(downloads()).toEqual(["model.safetensors"]);
    expect(all()).toEqual(before);
  });
});

describe("a download", () => {
  test("waits for another process, and goes on from where that one was killed", async () => {
    const { hub, home, partial, get } = await setUp();
    hub.intercept(/cdn/, (_, response) => response.write(WEIGHTS.slice(0, 5000)));
    const other = spawn(process.execPath, [MAIN, "export", "--model", "owner/model", "--out", "out"], { cwd: home });
    onTestFinished(() => void other.kill("SIGKILL"));
    await expect.poll(() => fs.existsSync(partial) && fs.statSync(partial).size).toBe(5000);
    expect(await get({ onProgress: ({ done }) => done === 5000 && other.kill("SIGKILL") })).toEqual(MODEL);
    expect(hub.requests.filter(({ cdn }) => cdn).map(({ range }) => range)).toEqual([undefined, "bytes=4999-"]);
  });

  test.each([
    ["whole", WEIGHTS, ["bytes=8888-"]],
    ["damaged", "\0".repeat(100), ["bytes=99-", undefined]],
    ["too long", `${WEIGHTS}more`, ["bytes=8892-", undefined]],
  ])("that was left %s gives the right file", async (name, left, ranges) => {
    const { hub, partial, get } = await setUp();
    writeAll("", { [partial]: left });
    if (name === "too long") hub.intercept(/cdn/, (_, response) => response.writeHead(416).end());
    expect(await get()).toEqual(MODEL);
    expect(hub.requests.filter(({ cdn }) => cdn).map(({ range }) => range)).toEqual(ranges);
    expect(fs.existsSync(partial)).toBe(false);
  });

  test("happens once for fetches at the same time", async () => {
    const { get, downloads } = await setUp();
    for (const files of await Promise.all([get(), get(), get()])) expect(files).toEqual(MODEL);
    expect(downloads()).toEqual(Object.keys(MODEL));
  });

  test.each([
    [/api/, 429, /too many requests\)\. Try again in 60 min\. Without a token/],
    [/config/, 418, /status 418/],
    [/cdn/, 200, /arrived damaged/],
  ])("that fails gives a message and no stack (%#)", async (path, status, message) => {
    const { hub, partial, get } = await setUp();
    hub.intercept(path, (_, response) => response.writeHead(status, { "retry-after": 3600 }).end("0".repeat(8889)));
    const { text } = failureOf(await get().catch((error) => error));
    expect(text).toMatch(message);
    expect(text).toMatch(/^Error: .*$/);
    expect(fs.existsSync(partial)).toBe(false);
  });
});

describe("the variables", () => {
  test("choose the cache and the token in huggingface_hub's order", async () => {
    const { home } = await setUp();
    writeAll(home, { "huggingface/token": "login", "hf/token": "home", secret: "path" });
    const steps: [Record<string, string>, string, string | undefined][] = [
      [{}, "huggingface/hub", "login"],
      [{ HF_HOME: "$XDG_CACHE_HOME/hf" }, "hf/hub", "home"],
      [{ HOME: home, HF_HUB_CACHE: "~/models", HF_TOKEN_PATH: join(home, "secret") }, "models", "path"],
      [{ HF_TOKEN: "variable" }, "models", "variable"],
      [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: "1" }, "models", undefined],
    ];
    for (const [variables, cache, token] of steps) {
      setEnv(variables);
      const settings = hubSettings();
      expect(settings.token).toBe(token);
      expect(settings.sharedCaches?.("model", "a/b")[0].root).toBe(join(home, cache, "models--a--b"));
    }
  });

  test("a proxy carries the downloads and not the program's own requests, and the CDN still gets no token", async () => {
    const { hub, home, get } = await setUp();
    writeAll(home, { "huggingface/token": "hf_login\n" });
    const carried: string[] = [];
    function forward({ url = "", headers }: IncomingMessage, response: ServerResponse): void {
      carried.push(`${headers["proxy-authorization"]}`);
      request(url, { headers }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
      ).end();
    }
    const proxy = createServer(forward).on("connect", ({ url }, socket) => {
      carried.push(`CONNECT ${url}`);
      socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => proxy.close().closeAllConnections());
    const address = `me:secret@127.0.0.1:${(proxy.address() as AddressInfo).port}`;
    setEnv({
      http_proxy: "",
      https_proxy: "",
      no_proxy: "",
      NO_PROXY: "",
      HTTP_PROXY: address,
      HTTPS_PROXY: `http://${address}`,
    });

    expect(await get()).toEqual(MODEL);
    expect(carried.splice(0)).toEqual(hub.requests.map(() => `Basic ${btoa("me:secret")}`));
    for (const { cdn, token } of hub.requests) expect(token).toBe(cdn ? undefined : "Bearer hf_login");
    await fetch(hub.url);
    const endpoint = hub.url.replace("http", "https");
    expect(await get({ endpoint })).toEqual(MODEL); // From the cache.
    setEnv({ NO_PROXY: "localhost,127.0.0.1" });
    await get();
    expect(carried).toEqual([`CONNECT ${new URL(endpoint).host}`]);

    setEnv({ HTTPS_PROXY: "http://me:secret@" });
    await expect(get()).rejects.toThrow(/^HTTPS_PROXY must be an address such as [^@]*$/);
  });
});
