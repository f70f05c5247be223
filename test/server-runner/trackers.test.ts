import { copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Tracker } from "../../server-runner/reporters/trackers.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { HANG_MS } from "../support/tiers.ts";
import { runner, SMALL, TEXT } from "./runner-process.ts";

/** A run folder, and a mock trackio whose `init` runs `body`. It writes what it gets to the file "got". */
function mockClient(body: string) {
  const out = temporaryFolder();
  copyFileSync(new URL("../package/format-1/pretrain/run.json", import.meta.url), join(out, "run.json"));
  const source = `import json, os, time
def note(value):
    with open(${JSON.stringify(join(out, "got"))}, "a") as file: print(json.dumps(value), file=file)
def init(config, **_):
    ${body}
def log(values, step): note([step, values])
def finish(): pass
Table = dict
`;
  writeFileSync(join(out, "trackio.py"), source);
  vi.stubEnv("PYTHONPATH", out);
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => void vi.unstubAllEnvs().restoreAllMocks());
  const got = () =>
    readFileSync(join(out, "got"), "utf8")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  return { out, got, printed: () => write.mock.calls.join("") };
}

const stepEvent = (step: number) => ({ type: "step", step, metrics: { loss: step }, secondsLeft: 0 }) as const;

test("a client gets the settings without secrets, earlier metrics, completions, and a repeated step once", async () => {
  const { out, got } = mockClient("note(config)");
  const record = JSON.parse(readFileSync(join(out, "run.json"), "utf8"));
  const config = { train_data: ["https://me:secret@example.org/secret/a.txt?key=secret", "/home/me/b.txt"], lr: 1 };
  writeFileSync(join(out, "run.json"), JSON.stringify({ ...record, config, initial_metrics: { eval_loss: 9 } }));
  writeFileSync(join(out, "metrics.jsonl"), '{"step":1,"loss":1}\n');
  const tracker = new Tracker("trackio", { out, logCompletions: true }, HANG_MS);
  for (const step of [1, 2, 1, 2]) tracker.report(stepEvent(step));
  const groups = [{ prompt: "é", completions: [{ text: "a\nb", reward: 1, advantage: 0.5 }] }];
  tracker.report({ type: "completions", step: 2, groups });
  await tracker.close();
  expect(got()).toEqual([
    { train_data: ["https://example.org", "b.txt"], lr: 1 },
    [0, { "eval/loss": 9 }],
    [1, { "train/loss": 1 }],
    [2, { "train/loss": 2 }],
    [2, { completions: { columns: ["prompt", "completion", "reward", "advantage"], data: [["é", "a\nb", 1, 0.5]] } }],
  ]);
});

test("by default the client gets none of the data's prompts", async () => {
  const { out, got } = mockClient("pass");
  const tracker = new Tracker("trackio", { out }, HANG_MS);
  tracker.report(stepEvent(1));
  const groups = [{ prompt: "private", completions: [{ text: "a", reward: 1, advantage: 0 }] }];
  tracker.report({ type: "completions", step: 1, groups });
  await tracker.close();
  expect(got()).toEqual([[1, { "train/loss": 1 }]]);
});

test("a client that hangs holds up no event, and is ended", async () => {
  const { out, got, printed } = mockClient("note(os.getpid()); time.sleep(9999)");
  const tracker = new Tracker("trackio", { out }, 10);
  for (let step = 1; step < 5000; step++) expect(tracker.report(stepEvent(step))).toBeUndefined();
  await expect.poll(got).toHaveLength(1);
  await tracker.close();
  expect(printed()).toContain("Reporting to trackio stopped, as it did not finish");
  expect(() => process.kill(got()[0], 0)).toThrow("ESRCH");
});

test("a client that dies leaves its reason and one note", async () => {
  const { out, printed } = mockClient('raise RuntimeError("no login")');
  const tracker = new Tracker("trackio", { out });
  tracker.report(stepEvent(1));
  await expect.poll(printed).toContain("trackio: RuntimeError: no login");
  tracker.report(stepEvent(2));
  await tracker.close();
  expect(printed().match(/Reporting to trackio stopped, as it ended with exit code 1/g)).toHaveLength(1);
});

test.each(["--detach --gpus 2", "--dry-run"])("a missing client is named before anything starts: %s", async (flags) => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "text.txt"), TEXT);
  // Python runs this as it starts, and so finds no wandb, whatever is installed.
  writeFileSync(join(folder, "sitecustomize.py"), 'import sys\nsys.modules["wandb"] = None\n');
  vi.stubEnv("PYTHONPATH", folder);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { code, stderr } = await runner(folder, `--train-data text.txt ${SMALL} --out run --report-to wandb ${flags}`);
  expect(stderr).toMatch(/needs the Python package wandb, and .*python.* does not have it.*pip install wandb/);
  expect([code, existsSync(join(folder, "run"))]).toEqual([2, false]);
});
