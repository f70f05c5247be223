// The lessons in Chromium. Those that run code share one page, so that each shader is compiled once.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Locator, Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { skipChromium } from "../support/chromium.ts";
import { expectAccessible, MARKUP, usePlayground } from "../support/playground.ts";
import { from } from "../support/tiers.ts";

const CONTENT = join(ROOT, "playground/src/lessons/content");

/** What each lesson's examples must show, and what its check must say of the unedited exercise. */
const LESSONS: Record<string, { shows: RegExp; mistake: string }> = {
  "01-tensors": { shows: /\[11, 22, 33, 14, 25, 36\]/, mistake: "not squared" },
  "02-autograd": { shows: /backward through the outer cube\s+backward through the inner/, mistake: "Your slope" },
  "03-kernel": { shows: /match float64.* ms.* GB\/s/, mistake: "but float64 gives" },
  "04-matmul": { shows: /GFLOP\/s.*naive\s+[\d.]+\s+the library's\s+[\d.]+/s, mistake: "A barrier is missing" },
  "05-tokenizers": { shows: /A vocabulary of 256: 55 tokens.*of 2048: [12]\d tokens/s, mistake: "not [300,3,300]" },
  "06-attention": { shows: /slept/, mistake: "Tokens see later ones" },
  "07-transformer": { shows: /16 of 16 are right/, mistake: "still the plain MLP" },
  "08-pretraining": { shows: /Step 180: /, mistake: "too slowly" },
  "09-sft": {
    shows: /Before: The film was (?!.*matey).*\nAfter: The film was \w+, matey\./,
    mistake: "frozen layer alone",
  },
  "10-dpo": {
    shows: /beta 0.1: rejected\s+-\d\d.*beta 5: rejected\s+-\d\./s,
    mistake: "neither the reference nor beta",
  },
  "11-grpo": { shows: /reward went from 0\.[0-3]\d to (0\.[7-9]|1\.0)/, mistake: "not clipped" },
  "12-eight-gpus": {
    shows: /by tokens\s+(0|\S+e-[789])\s+mean of means\s+0\.[1-9].*stage 3/s,
    mistake: "mean of the means",
  },
  "13-speech": { shows: /6400 samples became 40 columns/, mistake: "counts once" },
};

function fileOf(folder: string, cell: string): string {
  const name = readdirSync(join(CONTENT, folder)).find((file) => file.startsWith(`${cell}.`));
  return readFileSync(join(CONTENT, folder, `${name}`), "utf8");
}

function cellsOf(page: Page): Locator {
  return page.locator("article > section");
}

function press(cell: Locator, name: string | RegExp): Promise<void> {
  return cell.getByRole("button", { name }).click();
}

async function type(cell: Locator, code: string): Promise<void> {
  await cell.getByRole("textbox").press("ControlOrMeta+a");
  await cell.page().keyboard.insertText(code);
}

/** Resolves to the verdict. */
async function run(cell: Locator, code?: string): Promise<string> {
  if (code !== undefined) await type(cell, code);
  await press(cell, /^(Run|Check)$/);
  const status = cell.getByRole("status").first();
  await status.locator("strong").waitFor();
  return status.innerText();
}

describe.skipIf(skipChromium)("the lessons", () => {
  const { visit, site, browser } = usePlayground();
  const faults: string[] = [];
  let page: Page;

  beforeAll(async () => {
    page = await browser().newPage({ viewport: { width: 360, height: 740 }, serviceWorkers: "block" });
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => {
      if (!/^(blob|data):/.test(request.url()) && !request.url().startsWith(site().url)) faults.push(request.url());
    });
  });
  afterAll(() => expect(faults).toEqual([]));

  /** Resolves to the lesson's first cell. */
  async function open(folder: string): Promise<Locator> {
    await page.goto(`${site().url}#/lessons/${folder.slice(3)}`);
    await page.getByText(`· ${Number.parseInt(folder, 10)} of `).waitFor();
    return cellsOf(page).first();
  }

  // The lesson on pretraining trains three times.
  test.each(readdirSync(CONTENT).filter((folder) => from("full") || !folder.endsWith("pretraining")))(
    "%s runs, fails its unedited exercise, and passes its solution",
    async (folder) => {
      await open(folder);
      const cells = await cellsOf(page).all();
      const exercise = cells.pop() as Locator;
      let shown = "";
      for (const cell of cells) {
        const verdict = await run(cell);
        expect(verdict).toMatch(/^Done\./);
        expect(await cell.locator("figure").count()).toBeGreaterThan(0);
        shown += `${verdict}\n${await cell.locator(".outputs").innerText()}\n`;
      }
      expect(shown).toMatch(LESSONS[folder].shows);

      expect(await run(exercise)).toContain(LESSONS[folder].mistake);
      expect(await page.locator("article > header").innerText()).not.toContain("solved");
      expect(await run(exercise, fileOf(folder, "solution"))).toMatch(/^Passed\./);
      expect(await exercise.locator("figure").count()).toBeGreaterThan(0);
      expect(await page.locator("article > header").innerText()).toContain("solved");

      for (const summary of await page.locator("summary").all()) {
        await summary.evaluate((element) => element.parentElement?.setAttribute("open", ""));
      }
      await expectAccessible(page);
    },
  );

  test("a kernel's faults are named, in place where they have one", async () => {
    const cell = await open("03-kernel");
    const kernel = fileOf("03-kernel", "example");
    expect(await run(cell, kernel.replace("exp(", "expp("))).toMatch(/^Line 9: .*expp/);
    expect(await cell.locator(".cm-lintRange-error").innerText()).toBe("expp");
    expect(await run(cell, kernel.replace(/if .*/, ""))).toContain("wrote element 1001");
    expect(await run(cell, kernel.replace(">= count", ">= count - 1"))).toContain("y[1000] was never written");
  });

  test("a check names the mistake in a solution that is nearly right", async () => {
    const mistakes: [folder: string, right: string | RegExp, wrong: string, message: RegExp][] = [
      ["01-tensors", "error.mul(error)", "(error * error)", /^Line 4: Operators such as \* .* a\.mul\(b\)/],
      ["01-tensors", "mean()", "mean(dim=-1)", /^Line 4: JavaScript has no keyword arguments/],
      ["01-tensors", "mul(error)", "mul(error.T)", /^Line 4: .*x\.transpose\(\)/],
      ["02-autograd", /\[(dy.*)\]/, "$1", /^Line 5: .*Put it in brackets/],
      ["03-kernel", " + 1e-5", "", /The epsilon is missing/],
      ["04-matmul", /.*Everyone has read.*/, "", /^Line 23: A barrier is missing.*after the reads/],
      ["04-matmul", /inB = .*/, "inB = true;", /past the end of an input/],
      ["06-attention", "key > query", "key < query", /The mask is the wrong way round/],
    ];
    for (const [folder, right, wrong, message] of mistakes) {
      await open(folder);
      expect(await run(cellsOf(page).last(), fileOf(folder, "solution").replace(right, wrong))).toMatch(message);
    }
  });

  test("a negative bar goes left, a heatmap keeps its last column, and the tensor's methods are listed", async () => {
    const cell = await open("01-tensors");
    const code = `import { bars, heatmap } from "lesson";
      bars("", { up: 0.7, down: -0.7, neither: NaN });
      const columns = [...Array(100).keys()];
      heatmap("wide", columns, ["only"], columns);`;
    await run(cell, code);
    const bars = await cell
      .locator(".bar")
      .evaluateAll((all) => all.map((bar) => bar.getBoundingClientRect().toJSON()));
    expect(bars).toHaveLength(2);
    expect(bars[1].right).toBeCloseTo(bars[0].left, 0);
    const map = cell.getByRole("button", { name: "wide" });
    await map.hover({ position: { x: await map.evaluate(({ clientWidth }) => clientWidth - 1), y: 8 } });
    expect(await cell.locator("[aria-live] strong").innerText()).toBe("99");
    await cell.getByText("Tensor methods").evaluate((summary) => summary.parentElement?.setAttribute("open", ""));
    expect(await cell.locator("dl").innerText()).toContain("mul(other)");
  });

  test("a WGSL loop that never ends is stopped, also around a barrier or at only the timed size", async () => {
    let cell = await open("03-kernel");
    const kernel = fileOf("03-kernel", "example");
    const helper = "fn spin() { /* { /* for */ */ while (count > 0) {} }";
    expect(await run(cell, `${kernel.replace("let i", "spin(); let i")}${helper}`)).toMatch(
      /^Line 11: This loop was stopped/,
    );
    const late = kernel.replace("y[i] =", "loop { if (i != 5000) { break; } } y[i] =");
    expect(await run(cell, late)).toMatch(/^Line 9: This loop was stopped/);

    cell = await open("04-matmul");
    const tiled = fileOf("04-matmul", "solution").replace("start += TILE", "start += 0");
    expect(await run(cell, tiled)).toMatch(/^Line 21: This loop was stopped/);
  });

  test("an error in JavaScript names its line", async () => {
    const cell = await open("01-tensors");
    const start = 'import { openDevice, tensor } from "shadergrad";\nconst x = tensor(await openDevice(), [1, 2]);\n';
    expect(await run(cell, `${start}x.reshape([3]);`)).toMatch(/^Line 3: reshape/);
    expect(await run(cell, `${start}\nawait x.item();`)).toMatch(/^Line 4: item needs one number/);
    expect(await run(cell, `${start}let = = 1;\nx;`)).toMatch(/^Line 3: SyntaxError/);
    expect(await run(cell, `${start}if (x) {`)).toMatch(/^Line 3: .*ends too soon/);
    expect(await run(cell, '\nimport { x } from "torch";')).toMatch(/^Line 2: There is no module "torch"/);
    expect(await run(cell, '\nimport { x } from "shadergrad";')).toMatch(/^Line 2: .*'shadergrad' does not provide/);
    const training = 'import { train } from "shadergrad/browser";\nfor await (const _ of train({ lr: -1 }));';
    expect(await run(cell, training)).toMatch(/^Line 2: .*lr/);
  });

  test("markup stays text, a run's GPU memory is freed, and Tab leaves the editor", async () => {
    const cell = await open("01-tensors");
    const code = `import { bars, tokens } from "lesson";
      import { openDevice, parameter } from "shadergrad";
      const markup = ${JSON.stringify(MARKUP)};
      console.log(markup); bars(markup, { [markup]: 1 }); tokens("", [markup]);
      globalThis.kept = await openDevice();
      await parameter(kept, [1]).read();
      console.log(kept.memory.live > 0);
      throw new Error(markup);`;
    expect(await run(cell, code)).toBe(`Line 8: ${MARKUP}`);
    expect((await cell.locator(".outputs").innerText()).split(MARKUP)).toHaveLength(5);
    expect(await cell.locator("img, b").count()).toBe(0);
    expect(await cell.locator("pre").last().innerText()).toBe("true");
    await run(cell, "console.log(kept.memory.live);");
    expect(await cell.locator("pre").innerText()).toBe("0");
    await cell.getByRole("textbox").press("Tab");
    expect(await page.locator(":focus").innerText()).toBe("Tensor methods");
  });

  test.each([
    ["an endless loop", 'console.log("begun"); while (true) {}', "begun"],
    ["a flood of prints", 'while (true) console.log("x".repeat(1e4));', "Only the first 200"],
  ])("%s is stopped, and Run works again", async (_, code, sign) => {
    const cell = await open("01-tensors");
    await type(cell, code);
    await press(cell, "Run");
    await cell.locator(".outputs").getByText(sign).waitFor();
    await press(cell, "Stop");
    await cell.getByText("Stopped.").waitFor();
    expect(await run(cell, "console.log(6 * 7);")).toMatch(/^Done\./);
    expect(await cell.locator(".outputs").innerText()).toBe("42");
  });

  test("without WebGPU they read, the tokenizer's runs, and a reload keeps its edit and its pass", async () => {
    const page = await visit("#/lessons/attention?hide=solutions", {
      prepare: () => Reflect.deleteProperty(Navigator.prototype, "gpu"),
    });
    await page.getByText("This code needs WebGPU.").first().waitFor();
    expect(await page.getByRole("button", { name: "Run", exact: true }).isDisabled()).toBe(true);
    expect(await page.locator(".katex").count()).toBeGreaterThan(0);
    expect(await page.locator("summary").allInnerTexts()).toEqual(["Tensor methods", "Tensor methods", "Hint"]);

    await page.getByRole("link", { name: "Previous" }).click();
    await page.getByRole("heading", { name: "Tokenizers" }).waitFor();
    expect(page.workers().filter((worker) => worker.url().includes("/worker"))).toEqual([]);
    const exercise = cellsOf(page).last();
    expect(await run(exercise, fileOf("05-tokenizers", "solution"))).toMatch(/^Passed\./);
    await type(exercise, fileOf("05-tokenizers", "solution").replace("i++;", ""));
    expect(await exercise.getByRole("status").innerText()).toBe("The code has changed since it was last checked.");
    await page.reload();
    expect(await exercise.getByRole("textbox").innerText()).toContain("merged.push(token)");
    await page.locator("article > header a").click();
    await page.getByText("1 of 13 exercises passed").waitFor();
    await expectAccessible(page);

    await page.getByRole("link", { name: "Tokenizers" }).click();
    await press(exercise, "Reset");
    expect(await exercise.getByRole("textbox").innerText()).toContain("merges none");
    await page.reload();
    expect(await page.locator("article > header").innerText()).toContain("solved");
  });

  test("where storage is forbidden, an exercise still passes", async () => {
    const page = await visit("#/lessons/tokenizers", {
      prepare: () =>
        Object.defineProperty(window, "localStorage", {
          get() {
            throw new DOMException("Denied", "SecurityError");
          },
        }),
    });
    expect(await run(cellsOf(page).last(), fileOf("05-tokenizers", "solution"))).toMatch(/^Passed\./);
    await page.getByText("a reload will lose them").waitFor();
  });
});
