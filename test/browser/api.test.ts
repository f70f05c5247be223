// "shadergrad/browser" as a user gets it: the compiled package, bundled by a Vite app, in Chromium.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Browser, Page } from "playwright-core";
import { createServer } from "vite";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import type { LearnEvent, TrainEvent, TrainOptions } from "../../src/browser/index.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { type BuiltSite, serveUserApp } from "../support/vite-app.ts";
import { installHelpers } from "./page-helpers.ts";
import { writeTinyModel } from "./tiny-model.ts";

/** A hidden tab gets no frames, and hardly any timers. */
function stopTheClocks(): void {
  for (const name of ["setTimeout", "setInterval", "requestAnimationFrame"]) Reflect.set(globalThis, name, () => 0);
}

describe.skipIf(skipChromium)("shadergrad/browser", () => {
  let browser: Browser;
  let site: BuiltSite;

  async function openApp(url = site.url): Promise<Page> {
    const page = await browser.newPage();
    await page.goto(url);
    await page.evaluate(installHelpers);
    return page;
  }

  async function freshPage(url?: string): Promise<Page> {
    const page = await openApp(url);
    onTestFinished(() => page.close());
    return page;
  }

  beforeAll(async () => {
    [browser, site] = await Promise.all([launchChromium(), serveUserApp()]);
  });
  afterAll(() => Promise.all([browser?.close(), site?.close()]));

  describe("with a finished run", () => {
    let page: Page;
    let events: TrainEvent[];

    beforeAll(async () => {
      page = await openApp();
      events = await page.evaluate(() => eventsOf({ ...job, out: "whole" }));
    });
    afterAll(() => page?.close());

    test("it has trained from a File, and its model can be read", async () => {
      const losses = events.flatMap((event) => (event.type === "step" ? [event.metrics.loss] : []));
      expect(losses).toHaveLength(8);
      expect(losses[7]).toBeLessThan(losses[0] - 0.5);
      expect(events.at(-1)).toMatchObject({ type: "end", status: "finished", model: "whole/final" });
      const names = await page.evaluate(async () => (await shadergrad.readFolder("whole")).map(({ name }) => name));
      expect(names).toEqual(expect.arrayContaining(["run.json", "final/config.json", "final/model.safetensors"]));
    });

    test("its model can be had as GGUF", async () => {
      const starts = await page.evaluate(async () => {
        const files = await shadergrad.exportGguf({ model: "whole", name: "mine.gguf", dtype: "q8_0" });
        return Promise.all(files.map(async (file) => [file.name, await file.slice(0, 4).text()]));
      });
      expect(Object.fromEntries(starts)).toEqual({ "mine.gguf": "GGUF", "mine.Modelfile": "FROM" });
    });

    test("a run stopped by its signal, then by leaving the loop, ends with the same bytes, without timers", async () => {
      for (const scope of [page, page.workers()[0]] as Page[]) await scope.evaluate(stopTheClocks);
      const result = await page.evaluate(async () => {
        const controller = new AbortController();
        let rival = "";
        const first = await eventsOf({ ...job, out: "parts", signal: controller.signal }, async (event) => {
          if (event.type !== "step" || event.step !== 3) return;
          rival = await failureOf(eventsOf({ ...job, out: "./parts/" }));
          controller.abort();
        });
        await eventsOf({ ...job, out: "parts" }, (event) => event.type === "step" && event.step === 5 && "break");
        const last = await eventsOf({ resume: "parts" });
        const digests = [await digestOf("whole/final"), await digestOf("parts/final")];
        return { rival, stopped: first.at(-1), resumed: last[0], digests };
      });
      expect(result.rival).toMatch(/^InputError: Another run is training in/);
      expect(result.stopped).toMatchObject({ status: "cancelled", step: 3, checkpoint: "parts/checkpoint-0000003" });
      expect(result.resumed).toMatchObject({ type: "start", step: 5 });
      expect(result.digests[1]).toBe(result.digests[0]);
    });

    test("its files, picked again, make a model that writes, stops and is disposed", async () => {
      const result = await page.evaluate(async () => {
        const model = await shadergrad.loadModel({ model: await shadergrad.readFolder("whole/final") });
        const write = async (stopAfter: number): Promise<string[]> => {
          const controller = new AbortController();
          const pieces: string[] = [];
          const options = { maxNewTokens: 6, temperature: 0, signal: controller.signal };
          for await (const piece of model.generate("the ", options)) {
            if (pieces.push(piece) === stopAfter) controller.abort();
          }
          return pieces;
        };
        const [whole, part] = [await write(0), await write(2)];
        const signal = AbortSignal.abort(new Error("my reason"));
        const aborted = await failureOf(model.evaluate({ valData: job.trainData, signal }));
        await model.dispose();
        return { whole, part, aborted, disposed: await failureOf(write(0)) };
      });
      expect(result.whole.join("")).toMatch(/^[a-z. ]{6}$/);
      expect(result.part).toEqual(result.whole.slice(0, 2));
      expect(result.aborted).toBe("Error: my reason");
      expect(result.disposed).toMatch(/^InputError: This model was disposed/);
    });

    test("train starts from picked files", async () => {
      const start = await page.evaluate(async () => {
        const model = await shadergrad.readFolder("whole/final");
        const tokenizer = model.find(({ name }) => name === "tokenizer.json");
        const trainData = [job.trainData as File, new File(["same name. ".repeat(100)], "fox.txt")];
        return (await eventsOf({ ...job, model, tokenizer, trainData }, () => "break"))[0];
      });
      const before = events[0].type === "start" ? events[0].plan : undefined;
      expect(start).toMatchObject({ type: "start", plan: { parameters: before?.parameters, rows: 250 } });
    });
  });

  test("a model by URL reports its download, and takes reactive rows, a picked template and a picked adapter", async () => {
    await writeTinyModel(join(site.folder, "dist/tiny"));
    const page = await freshPage();
    const result = await page.evaluate(async (model) => {
      const controller = new AbortController();
      const reports: unknown[] = [];
      const onProgress = (progress: unknown) => reports.push(progress) && controller.abort(new Error("my reason"));
      const aborted = await failureOf(shadergrad.loadModel({ model, onProgress, signal: controller.signal }));

      const reactive = <T extends object>(value: T): T => new Proxy(value, {});
      const question = reactive({ role: "user", content: "Hi" });
      const row = reactive({ messages: reactive([question, { role: "assistant", content: "Yo" }]) });
      const chatTemplate = new File(["{% for m in messages %}{{ m.content }}|{% endfor %}"], "bars.jinja");
      const settings = { task: "sft", model, chatTemplate, loraR: 2, tune: "off" } as const;
      const first = await eventsOf({ ...settings, trainData: [row, row], out: "lora" });
      const start = first.find(({ type }) => type === "start");
      const again = await eventsOf({ resume: "lora" });

      const adapter = await shadergrad.readFolder("lora/final");
      const tuned = await shadergrad.loadModel({ model, adapter });
      let answer = "";
      for await (const piece of tuned.generate(reactive([question]), { maxNewTokens: 3 })) answer += piece;
      const template = await adapter.find(({ name }) => name === "chat_template.jinja")?.text();
      const broken = await failureOf(
        shadergrad.loadModel({ model, adapter: [new File(["{"], "adapter_config.json")] }),
      );
      return { aborted, report: reports[0], start, ends: [first.at(-1), again.at(-1)], answer, template, broken };
    }, `${site.url}tiny`);
    expect(result).toMatchObject({
      aborted: "Error: my reason",
      report: { what: "Downloading config.json", done: expect.any(Number), total: expect.any(Number) },
      start: { plan: { rows: 2 } },
      ends: [{ status: "finished" }, { status: "already-finished" }],
      answer: expect.stringMatching(/^[a-z]{3}$/),
      template: expect.stringContaining("{{ m.content }}|"),
      broken: expect.stringMatching(/^InputError: adapter_config.json: not valid JSON/),
    });
  });

  test("GRPO calls a reward function on the page, in a run and in a loaded model", async () => {
    await writeTinyModel(join(site.folder, "dist/tiny"));
    const page = await freshPage();
    const result = await page.evaluate(async (base) => {
      const seen: unknown[] = [];
      const trainData = [{ prompt: "Hi", bonus: 10 }];
      const settings = { task: "grpo", trainData, numGenerations: 2, maxCompletionLength: 3, maxSteps: 2 } as const;
      const reward: TrainOptions["reward"] = async ({ completion, ...rest }) => {
        document.title = completion;
        return seen.push({ completion, ...rest }) + Number(rest.row.bonus);
      };
      const ofRun = await eventsOf({ ...settings, model: base, loraR: 2, reward, tune: "off", logEvery: 1 });

      const model = await shadergrad.loadModel({ model: base, loraR: 2 });
      const ofModel: LearnEvent[] = [];
      const learn = async (reward: TrainOptions["reward"]): Promise<void> => {
        for await (const event of model.train({ ...settings, reward })) ofModel.push(event);
      };
      await learn(reward);
      const failed = await failureOf(learn(() => Promise.reject(new Error("my reason"))));
      const rewards = [...ofRun, ...ofModel].flatMap((event) => (event.type === "step" ? event.metrics.reward : []));
      return { first: seen[0], rewards, failed };
    }, `${site.url}tiny`);
    expect(result).toMatchObject({
      first: { prompt: "Hi", completion: expect.stringMatching(/^[a-z]{3}$/), completionIds: { length: 3 } },
      rewards: [11.5, 13.5, 15.5, 17.5].map((mean) => expect.closeTo(mean, 4)),
      failed: expect.stringMatching(/^InputError: .*the reward failed: my reason/),
    });
  });

  test("bad input is an InputError", async () => {
    const page = await freshPage();
    const failures = await page.evaluate(() =>
      Promise.all(
        [
          eventsOf({ ...job, lr: -1 }),
          eventsOf({ ...job, trainData: new File(["hi"], "short.txt") }),
          eventsOf({ ...job, onStep: () => 0 } as TrainOptions),
          shadergrad.loadModel({ model: [] }),
          shadergrad.loadModel({ model: [new File(["x"], "notes.txt")] }),
          shadergrad.readFolder("nowhere"),
        ].map(failureOf),
      ),
    );
    const causes = ["`lr` must be", "short.txt", "plain data", "at least one", "no config.json", "no such folder"];
    expect(failures).toEqual(causes.map((cause) => expect.stringMatching(`^InputError: .*${cause}`)));
  });

  test("a worker without WebGPU gives a GpuError", async () => {
    const page = await freshPage();
    await page.evaluate(() => failureOf(shadergrad.readFolder("nowhere")));
    await page.workers()[0].evaluate(() => void Object.defineProperty(navigator, "gpu", { value: undefined }));
    expect(await page.evaluate(() => failureOf(eventsOf(job)))).toMatch(/^GpuError: WebGPU is not available/);
  });

  test("a worker that does not load rejects, and the next call starts another", async () => {
    const page = await freshPage();
    await page.route("**/worker-*.js", (route) => route.fulfill({ status: 404 }), { times: 1 });
    expect(await page.evaluate(() => failureOf(eventsOf(job)))).toMatch(/The worker could not start/);
    expect(await page.evaluate(() => failureOf(shadergrad.readFolder("nowhere")))).toMatch(/no such folder/);
  });

  test("a worker that dies rejects the call that waits for it", async () => {
    const page = await freshPage();
    await page.evaluate(() => failureOf(shadergrad.readFolder("nowhere")));
    await page.workers()[0].evaluate(() => {
      navigator.gpu.requestAdapter = () => new Promise(() => self.close());
    });
    expect(await page.evaluate(() => failureOf(eventsOf(job)))).toMatch(/The worker has died/);
  });

  test("checkSupport names the adapter, or the reason and the fix, and starts no worker", async () => {
    const page = await freshPage();
    const check = () => page.evaluate(() => shadergrad.checkSupport());
    expect(await check()).toEqual({ supported: true, adapter: expect.any(String), software: expect.any(Boolean) });
    await page.evaluate(() => void Reflect.set(navigator.gpu, "requestAdapter", async () => null));
    expect(await check()).toMatchObject({ supported: false, reason: expect.stringContaining("no GPU") });
    await page.evaluate(() => void Object.defineProperty(globalThis, "isSecureContext", { value: false }));
    expect(await check()).toMatchObject({ supported: false, fix: expect.stringContaining("https") });
    expect(page.workers()).toEqual([]);
  });

  test("the worker also starts under Vite's development server", async () => {
    const server = await createServer({
      root: site.folder,
      logLevel: "error",
      server: { host: "127.0.0.1", port: 0 },
    });
    onTestFinished(() => server.close());
    const page = await freshPage((await server.listen()).resolvedUrls?.local[0]);
    expect(await page.evaluate(() => eventsOf(job, () => "break"))).toMatchObject([{ type: "start" }]);
  });

  test("the page's own bundle holds no trainer", () => {
    const assets = join(site.folder, "dist/assets");
    const bundles = readdirSync(assets).filter((name) => name.startsWith("index"));
    expect(bundles).toHaveLength(1);
    expect(readFileSync(join(assets, bundles[0])).length).toBeLessThan(20_000);
  });
});
