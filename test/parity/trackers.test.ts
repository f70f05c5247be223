import { type ChildProcess, execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test, vi } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { readMetrics } from "../../src/runs/folder/run-folder.ts";
import { SPECK, TEXT } from "../runs/fixtures.ts";
import { runner } from "../server-runner/runner-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { pythonIn } from "./python.ts";

const pathOf = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/** Stops a run, and resumes it from an earlier checkpoint, as after a crash. No client contacts a host. */
async function stoppedAndResumed(name: string) {
  const folder = temporaryFolder();
  const python = pythonIn(pathOf(`../../.cache/${name}`));
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const key of Object.keys(process.env)) if (/^(WANDB|TRACKIO)_/.test(key)) vi.stubEnv(key, undefined);
  const env = {
    PATH: dirname(python) + delimiter + process.env.PATH,
    WANDB_MODE: "offline",
    WANDB_ERROR_REPORTING: "false",
    HF_HUB_OFFLINE: "1",
    HF_HUB_DISABLE_TELEMETRY: "1",
    [`${name.toUpperCase()}_PROJECT`]: "books",
  };
  for (const [key, value] of Object.entries(env)) vi.stubEnv(key, value);
  for (const key of ["WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "TRACKIO_DIR"])
    vi.stubEnv(key, join(folder, key));
  writeFileSync(join(folder, "speck.json"), JSON.stringify(SPECK));
  writeFileSync(join(folder, "text.txt"), TEXT.repeat(2));

  const job = "pretrain --model speck.json --train-data text.txt --val-split 0.3 --seq-len 16 --batch-size 2 --out run";
  const reports = "--log-every 1 --eval-every 2 --save-every 2 --keep-last 999 --sample-every 4 --sample-tokens 2";
  let child: ChildProcess | undefined;
  const line = `${job} ${reports} --tune off --max-steps 100000 --report_to ${name} --run_name first`;
  const stopped = runner(folder, line, (started) => {
    child = started;
  });
  await expect.poll(() => child?.exitCode !== null || existsSync(join(folder, "run/checkpoint-0000006"))).toBe(true);
  child?.kill("SIGTERM");
  const first = await stopped;
  expect(first.stderr).toContain(`--resume run --report-to ${name}`);
  const [store, out] = [new FileStore(), join(folder, "run")];
  const before = await readMetrics(store, out);
  const reached = Math.max(...before.map(({ step }) => step));
  for (const entry of await store.list(out))
    if (/^checkpoint-/.test(entry) && entry !== "checkpoint-0000002") rmSync(join(out, entry), { recursive: true });
  const second = await runner(folder, `--resume run --max-steps ${reached + 2} --report-to ${name}`);
  expect(second).toMatchObject({ code: 0, stderr: expect.not.stringContaining("Reporting to") });
  expect(readFileSync(join(out, "run.json"), "utf8")).not.toContain(name);

  const lines = [...before, ...(await readMetrics(store, out)).filter(({ step }) => step > reached)];
  const curve = (key: string) => lines.flatMap((line) => (key in line ? [[line.step, line[key]]] : []));
  expect(curve("loss").map(([step]) => step)).toEqual(Array.from({ length: reached + 2 }, (_, i) => i + 1));
  const args = [pathOf("trackers_oracle.py"), name, name === "wandb" ? out : "books"];
  const held: { runs: string[]; rows: Record<string, number>[]; config: object } = JSON.parse(
    execFileSync(python, args, { encoding: "utf8" }),
  );
  const stepKey = name === "wandb" ? "train/global_step" : "step";
  const heldCurve = (key: string) => held.rows.flatMap((row) => (key in row ? [[row[stepKey], row[key]]] : []));
  expect(heldCurve("train/loss")).toEqual(curve("loss"));
  // A stop may come between a step and its evaluation, which the second launch then makes.
  const evaluated = new Set(
    [...before, ...(await readMetrics(store, out))].flatMap((line) => ("eval_loss" in line ? line.step : [])),
  );
  expect(heldCurve("eval/loss").map(([step]) => step)).toEqual([0, ...evaluated]);
  expect(held.rows.filter((row) => row[stepKey] === 4 && /"sample/.test(JSON.stringify(row)))).toHaveLength(1);
  expect([...new Set(held.runs)]).toEqual([expect.stringContaining("first")]);
  return { ...held, reached };
}

test("W&B's client holds every step of a stopped and resumed run once", async () => {
  const { runs, rows, config, reached } = await stoppedAndResumed("wandb");
  expect(runs[0]).toMatch(/^books\/first\//);
  expect(rows.map((row) => row._step)).toEqual(rows.map((_, index) => index));
  expect(config).toMatchObject({ train_data: ["text.txt"], model: "speck.json", max_steps: reached + 2 });
});

test.runIf(from("full"))("so does Trackio's", () => stoppedAndResumed("trackio"));
