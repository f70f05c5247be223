// Follows each page of the manual from top to bottom, with the built package. docs/development.md has the rules.

import { execFile } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { isRun } from "./not-run.ts";
import { isForBrowser, type Snippet, snippetsOf, WRITTEN_PAGES } from "./pages.ts";
import { hubOfOneModel, readersProject } from "./reader.ts";

/** The runner, by its name or by its path. A launcher before that path is left out. */
const RUNNER = /npx runner|^.* \S*dist\/server-runner\/main\.js/;
const TRAINING = /\$RUNNER"(?! (generate|transcribe|eval|compare|export|tokenize|pack|status|stop|gpus)\b)/;
const CUT_SHORT = "--max-steps 2 --batch-size 2 --gpus 1 --detach false --max-restarts 0";

/** The moved scripts run with their own flags. Only these values are replaced, to make them tiny. */
const TINY: [flag: string, value: string][] = [
  ["--model_max_length ", "64"],
  ["--block_size ", "16"],
  ["--nproc_per_node ", "2"],
  ["--max_steps ", "2"],
  ["--per_device_train_batch_size ", "1"],
  ["--model_name_or_path (?=medium)", "nano"],
  ["init_from_pretrained_model=", "conformer-tiny"],
  ["trainer.max_epochs=", "1"],
];
const shrunk = (line: string): string =>
  TINY.reduce((text, [flag, value]) => text.replace(new RegExp(`(${flag})\\S+`), (_, name) => name + value), line);

/** What each moved script's run.json must record, by its folder. */
const MOVED: Record<string, object> = {
  "runs/qwen2-dpo": { task: "dpo", lora_r: 32, lora_alpha: 16, lora_targets: ["q_proj", "v_proj"], eval_every: 50 },
  "runs/gemma-lora": { precision: "bf16", quantize: "int4", warmup_ratio: 0.03, save_every: 0.25, keep_last: 1 },
  "runs/clm": { gpus: 2, zero: 2, precision: "bf16", keep_last: 3 },
  "runs/words": { task: "asr", precision: "bf16", grad_accum: 2, grad_clip: 0, eval_every: "epoch", keep_best: 5 },
};

/** test/package/ runs the README's programs from the tarball. */
const isElsewhere = (page: string, snippet: Snippet): boolean =>
  isForBrowser(snippet) || (page === "README.md" && snippet.language === "ts");

const pages = WRITTEN_PAGES.map((page) => ({
  page,
  snippets: snippetsOf(page).filter((snippet) => isRun(snippet) && !isElsewhere(page, snippet)),
}));

test.each(pages.filter(({ snippets }) => snippets.length > 0))("$page", async ({ page, snippets }) => {
  const cwd = readersProject();
  const env = {
    ...process.env,
    HF_ENDPOINT: await hubOfOneModel(),
    HF_TOKEN: "",
    HF_HUB_OFFLINE: "",
    HF_HOME: temporaryFolder(),
    XDG_CACHE_HOME: temporaryFolder(),
    FORCE_COLOR: "0",
    NODE: process.execPath,
    RUNNER: join(ROOT, "dist/server-runner/main.js"),
  };
  const shell = async (line: string): Promise<string> =>
    (await promisify(execFile)("bash", ["-c", line], { cwd, env })).stdout;

  async function command(text: string, later: string): Promise<string> {
    const line = text.replace(RUNNER, '"$$NODE" "$$RUNNER"');
    expect(line, "Only the runner is run. List other programs in not-run.ts.").not.toBe(text);
    if (page === "docs/migrating.md") return shell(`${shrunk(line)} --tune off`);
    if (line.includes('" generate ')) return shell(`${line} --max-new-tokens 4`);
    if (!TRAINING.test(line) || line.includes("--show-row")) return shell(line);

    const plan = await shell(`${line} --dry-run`);
    expect(JSON.parse(plan).parameters).toBeGreaterThan(0);
    // Without data a training can be planned, but a reader's would be refused.
    if (!line.includes("--dry-run")) expect(JSON.parse(plan).rows, text).toBeGreaterThan(0);

    const out = /--out (runs\/\S+)/.exec(line)?.[1];
    if (out && new RegExp(`${out}\\b`).test(later)) {
      const size = `${/--model \S+\//.test(line) ? "" : "--model nano"} --seq-len 64`;
      const model = /" asr |vision-tiny/.test(line) ? "" : size;
      await shell(`${line} --tune off ${line.includes(".mjs") ? "" : `${model} ${CUT_SHORT}`}`);
      expect(existsSync(join(cwd, out, "final"))).toBe(true);
    }
    return plan;
  }

  let printed = "";
  for (const [index, { language, title, text }] of snippets.entries()) {
    const later = snippets.slice(index + 1).map((snippet) => snippet.text);
    if (title) {
      expect(later.join("\n"), "No later block uses this file.").toContain(title);
      writeFileSync(join(cwd, title), `${text}\n`);
    } else if (language === "text") expect(printed.trim()).toBe(text);
    else if (language === "sh") {
      // The run was cut short, so a checkpoint that the page names is its last one.
      const step = /checkpoint-\d+/;
      printed = await command(text.replace(step, "checkpoint-0000002"), later.join("\n"));
    } else {
      expect(["js", "ts"], "No test runs a block of this language.").toContain(language);
      writeFileSync(join(cwd, "main.mjs"), text);
      printed = await shell('"$NODE" main.mjs');
    }
  }
  for (const [out, config] of page === "docs/migrating.md" ? Object.entries(MOVED) : []) {
    expect(JSON.parse(readFileSync(join(cwd, out, "run.json"), "utf8"))).toMatchObject({ config });
    expect(existsSync(join(cwd, out, "final"))).toBe(true);
  }
});
