// The package as a user gets it: packed, and installed in an empty folder with only what it declares.

import { exec, execFile, spawn } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify, stripVTControlCharacters } from "node:util";
import type { Browser } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { ROOT, scriptOf } from "../../scripts/commands.ts";
import { projectLavapipe } from "../../server-runner/devices/vulkan.ts";
import { launchChromium, skipChromium } from "../support/chromium.ts";
import { serveFolder } from "../support/static-server.ts";
import { from } from "../support/tiers.ts";

const app = realpathSync(mkdtempSync(join(tmpdir(), "shadergrad app ")));
const installed = join(app, "node_modules/shadergrad");
const inherited = Object.entries(process.env).filter(([name]) => !/^(NODE_ENV|npm_config_local_prefix)$/i.test(name));
// The installed runner finds lavapipe as it would in a user's conda environment.
const env = { CONDA_PREFIX: projectLavapipe(), ...Object.fromEntries(inherited), FORCE_COLOR: "0" };

/** A compiler reports on standard output, which the error would leave out. */
function explain(error: Error & { stdout: string }): never {
  throw new Error(error.message + error.stdout);
}
const shell = (line: string, cwd = app) => promisify(exec)(line, { cwd, env }).catch(explain);
const node = (...args: string[]) => promisify(execFile)(process.execPath, args, { cwd: app, env }).catch(explain);
const write = (name: string, text: string) => writeFileSync(join(app, name), text);

const programs = [...readFileSync(join(ROOT, "README.md"), "utf8").matchAll(/```ts\n(.*?)```/gs)].map(
  ([, code]) => code,
);
const [tensors, training] = ['from "shadergrad"', 'from "shadergrad/node"'].map(
  (words) => programs.find((code) => code.includes(words)) as string,
);

/** Each line ends with a loss. */
function expectToLearn(lines: string[]): void {
  const losses = lines.map((line) => Number(line.split(" ").at(-1)));
  expect(losses.at(-1)).toBeLessThan(0.95 * losses[0]);
}

beforeAll(async () => {
  write("package.json", '{ "type": "module" }');
  write("book.txt", "It was a dark and stormy night. ".repeat(100));
  await shell(`npm pack --ignore-scripts --pack-destination "${app}"`, ROOT);
  const tarball = readdirSync(app).find((name) => name.endsWith(".tgz"));
  await shell(`npm install ./${tarball} --engine-strict --prefer-offline --no-audit --no-fund`);
});
afterAll(() => rmSync(app, { recursive: true, force: true }));

test("it holds the compiled code, these files and nothing else, and publint is content", async () => {
  const files = readdirSync(installed, { recursive: true, encoding: "utf8" }).map((name) => name.replaceAll("\\", "/"));
  const others = files.filter(
    (name) => /\.|^[A-Z]/.test(name) && !/^dist\/(src|server-runner)\/.*\.(js|d\.ts)$/.test(name),
  );
  const isManual = (name: string): boolean => /^(docs|examples)\//.test(name);
  expect(others).toEqual(expect.arrayContaining(["docs/training.md", "examples/pretrain-3b/config.json"]));
  expect(others.filter((name) => isManual(name) && /dist|node_modules/.test(name))).toEqual([]);
  expect(others.filter((name) => !isManual(name)).sort()).toEqual([
    "CHANGELOG.md",
    "LICENSE",
    "README.md",
    ...["index.html", "licenses.md", "monitor.css", "monitor.js"].map((name) => `dist/monitor/${name}`),
    "dist/server-runner/devices/pin-layer.c",
    "dist/server-runner/reporters/tracker.py",
    "package.json",
  ]);
  expect((await node(scriptOf("publint"), installed, "--strict", "--pack", "false")).stdout).toContain("All good");
});

test("its commands and exported values are these", async () => {
  const help = (await shell("npx --no-install -- shadergrad --help")).stdout;
  const commands = [
    ...help
      .split("Commands:")[1]
      .split("\n\n")[0]
      .matchAll(/^ {2}(\w+)/gm),
  ].map(([, name]) => name);
  expect(commands.join(" ")).toBe(
    "pretrain sft dpo kto grpo asr run status stop generate chat transcribe eval compare tokenize export pack gpus bench help",
  );
  write(
    "names.js",
    'for (const entry of ["", "/models", "/node", "/browser"]) console.log(...Object.keys(await import("shadergrad" + entry)));',
  );
  expect((await node("names.js")).stdout.trim().split("\n")).toEqual([
    "AdamW GpuError InputError Muon checkpoint compile concat crossEntropy defineOperation dropout loadWeights lrSchedule nn openDevice parameter rotaryEmbedding saveWeights scaledDotProductAttention tensor where",
    "fromPretrained",
    "loadModel loadSpeechModel loadWeights train",
    "GpuError InputError checkStorage checkSupport exportGguf listFolder loadModel loadSpeechModel persistStorage readFolder removeFolder train",
  ]);
});

test("npx runner --gpus 2 trains on the built-in text", async () => {
  const brief = "--max-steps 4 --seq-len 16 --batch-size 2 --log-every 1 --sample-every 0 --val-split 0";
  const { stderr } = await shell(`npx --no-install -- runner --gpus 2 --oversubscribe --serve 0 --out run ${brief}`);
  expect(stderr).toMatch(/Ranks +2/);
  const lines = readFileSync(join(app, "run/metrics.jsonl"), "utf8").trim().split("\n");
  expectToLearn(lines.map((line) => `${JSON.parse(line).loss}`));
});

test.each([
  ["tensors", tensors],
  ["training", training],
])("the README's program on %s learns in Node", async (name, code) => {
  write(`${name}.js`, code);
  expectToLearn((await node(`${name}.js`)).stdout.trim().split("\n"));
});

test.each([
  ["nodenext", "nodenext"],
  ["bundler", "esnext"],
])("its types hold in a strict project with %s resolution, and need no other types", async (resolution, module) => {
  write("tensors.ts", tensors);
  write("training.ts", training);
  write(
    "mistakes.ts",
    `import { nn, openDevice, tensor } from "shadergrad";
    import { train } from "shadergrad/browser";
    import { fromPretrained } from "shadergrad/models";
    const x = tensor(await openDevice(), [1]);
    const model = await fromPretrained(x.device, "owner/name", { loraR: 8 });
    model.answerLogProbs(model.pack([{ prompt: model.tokenizer.encode("a"), answers: [[1]] }])).add(x);
    // @ts-expect-error
    model.logProbs([1]);
    // @ts-expect-error
    x.add("1");
    // @ts-expect-error
    x.region;
    // @ts-expect-error
    new nn.Linear(x, 1, 1);
    // @ts-expect-error
    train({ precision: "f64" });`,
  );
  const options = `--noEmit --strict --skipDefaultLibCheck --target es2022 --module ${module} --moduleResolution ${resolution}`;
  const { stdout } = await node(
    scriptOf("typescript", "tsc"),
    ...options.split(" "),
    "tensors.ts",
    "training.ts",
    "mistakes.ts",
  );
  expect(stdout).toBe("");
});

describe.skipIf(skipChromium)("in a Vite app with no config, the README's programs learn", () => {
  let browser: Browser;
  beforeAll(async () => {
    const brief = 'maxSteps: 4, seqLen: 8, batchSize: 2, lr: 0.01, tune: "off", out: "run"';
    const inWorker = training
      .replace('"shadergrad/node"', '"shadergrad/browser"')
      .replace('"book.txt"', '"builtin:moby-dick"')
      .replace(/maxSteps: \d+/, brief);
    // The development server pre-bundles what a page imports, and the tokenizer's asset must still be found.
    const onPage = `import { openDevice } from "shadergrad";
      import { fromPretrained } from "shadergrad/models";
      await fromPretrained(await openDevice(), "run");`;
    for (const [name, code] of Object.entries({ first: tensors, second: inWorker + onPage }))
      write(`${name}.js`, `${code}\nconsole.info("done");`);
    write("main.js", 'await import("./first.js");\nawait import("./second.js");');
    write("index.html", '<!doctype html><script type="module" src="./main.js"></script>');
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());

  async function visit(url: string): Promise<void> {
    const page = await browser.newPage();
    onTestFinished(() => page.close());
    const printed: string[][] = [[]];
    await new Promise((resolve, reject) => {
      page.on("pageerror", reject).on("console", (message) => {
        if (message.type() === "log") printed.at(-1)?.push(message.text());
        if (message.text() === "done" && printed.push([]) === 3) resolve(undefined);
      });
      // A reload, which Vite orders when it meets a dependency late, would end a user's run.
      page.goto(url).then(() => page.once("framenavigated", () => reject(new Error("The page reloaded."))), reject);
    });
    printed.slice(0, 2).forEach(expectToLearn);
  }

  test("once built", async () => {
    await node(scriptOf("vite"), "build", "--base", "./");
    const site = await serveFolder(join(app, "dist"));
    onTestFinished(site.close);
    await visit(site.url);
  });

  test.runIf(from("full"))("on the development server", async () => {
    const server = spawn(process.execPath, [scriptOf("vite"), "--host", "127.0.0.1", "--port", "0"], { cwd: app, env });
    onTestFinished(() => void server.kill());
    server.stderr.pipe(process.stderr);
    const url = await new Promise<string>((resolve, reject) => {
      server.on("exit", () => reject(new Error("Vite did not start.")));
      server.stdout.on("data", (text) => {
        const [found] = /http:\S+/.exec(stripVTControlCharacters(`${text}`)) ?? [];
        if (found) resolve(found);
      });
    });
    await visit(url);
  });
});
