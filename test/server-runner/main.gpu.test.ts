// The commands that need an adapter.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, test } from "vitest";
import { loadModel } from "../../server-runner/index.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { type Outcome, runner, SMALL, TEXT } from "./runner-process.ts";

const PRETRAIN = `pretrain ${SMALL} --train-data a.txt`;

function folderWithText(): string {
  const folder = temporaryFolder();
  for (const name of ["a.txt", "b.txt"]) writeFileSync(join(folder, name), TEXT.repeat(4));
  return folder;
}

/** Sends the signal twice in a row, as Ctrl-C under npx does, once the run has logged a step. */
function interrupted(folder: string, line: string, signal: NodeJS.Signals): Promise<Outcome> {
  return runner(folder, line, (child, stderr) => {
    if (child.killed || !/^step \d+\/\d+ {2}loss/m.test(stderr)) return;
    child.kill(signal);
    child.kill(signal);
  });
}

test("a run is reported, and its model generates and is evaluated", async () => {
  const folder = folderWithText();
  const line = `${PRETRAIN} --val-data b.txt --max-steps 6 --out run`;
  const run = await runner(folder, line);
  expect(run.code).toBe(0);
  expect(run.stderr).toMatch(/^Model +nano, 98,624 parameters\nData +368 tokens in 23 rows\nAdapter /);
  expect(run.stderr).toMatch(/^step 6\/6 {2}loss \d.* tokens\/s {2}0s left$/m);
  expect(run.stdout).toMatch(/^Status +Finished at step 6\nDuration .*\nCheckpoint +run\/checkpoint-0000006\n/);
  expect(readFileSync(join(folder, "run/train.log"), "utf8")).toBe(run.stderr + run.stdout);

  const again = await runner(folder, line);
  expect(again).toEqual({ code: 0, stdout: expect.stringContaining("Already finished at step 6"), stderr: "" });

  const evaluation = await runner(folder, "eval a.txt --model run --seq-len 16");
  const reported = Number(/eval_loss (\S+)/.exec(run.stdout)?.[1]);
  expect(JSON.parse(evaluation.stdout)).toMatchObject({ eval_loss: expect.closeTo(reported, 3), eval_tokens: 375 });

  const model = await loadModel({ model: join(folder, "run") });
  let text = "";
  for await (const piece of model.generate("Call", { maxNewTokens: 8, temperature: 0 })) text += piece;
  await model.dispose();
  const generate = "generate --model run --prompt Call --temperature 0 --max-new-tokens";
  expect(text).not.toBe("");
  expect(await runner(folder, `${generate} 8`)).toEqual({ code: 0, stdout: text, stderr: "" });
  const unread = await runner(folder, `${generate} 8`, (child) => child.stdout.destroy());
  expect(unread).toEqual({ code: 0, stdout: "", stderr: "" });
});

test.runIf(from("ci"))(
  "a run that is stopped by signals and resumed ends with the bytes of an unbroken one",
  async () => {
    const folder = folderWithText();
    const line = `${PRETRAIN} --max-steps 200 --dropout 0.1 --out`;
    expect((await runner(folder, `${line} whole`)).code).toBe(0);

    const first = await interrupted(folder, `${line} broken`, "SIGTERM");
    expect(first).toMatchObject({ code: 143, stdout: expect.stringMatching(/Stopped at step .*broken\/checkpoint-/s) });
    expect(existsSync(join(folder, "broken/train.pid"))).toBe(false);
    const [, advice] = /^To resume: runner (.*)$/m.exec(first.stderr) ?? [];
    const second = await interrupted(folder, advice, "SIGINT");
    expect(second).toMatchObject({ code: 130, stderr: expect.stringContaining("resuming from step") });
    expect((await runner(folder, `${line} broken`)).code).toBe(0);

    const [whole, broken] = ["whole", "broken"].map((run) =>
      readFileSync(join(folder, run, "final/model.safetensors")),
    );
    expect(broken.equals(whole)).toBe(true);
  },
);

test.runIf(from("ci"))("the demo prints a sample, and finishes although nobody reads its progress", async () => {
  const line = `${SMALL} --max-steps 2 --val-split 0.0001`;
  const { code, stdout } = await runner(temporaryFolder(), line, (child) => child.stderr.destroy());
  expect(code).toBe(0);
  expect(stdout).toMatch(/Sample at step 2:\nThe whale.*Exported +runs\/pretrain-/s);
  expect(stdout.replace(/[\n\t]/g, "")).not.toMatch(/\p{Cc}/u);
});

test("gpus lists an adapter that the survey found", async () => {
  const { code, stdout } = await runner(".", "gpus");
  expect(code).toBe(0);
  expect(stdout).toContain(inject("survey").adapters[0].name);
});
