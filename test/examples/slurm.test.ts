// The Slurm script, with mocks of Slurm's commands that note how they were called.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { runner } from "../server-runner/runner-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const COMMANDS = {
  // It ends with $STATUS, at once or with $WAITS on the warning.
  srun: `printf '%s\\n' "$@" > "$NOTES/srun.arguments"; echo $$ > "$NOTES/srun.pid"
    trap 'sleep 0.2; exit "$STATUS"' USR1
    [ -z "$WAITS" ] && exit "$STATUS"
    echo training; while kill -0 $PPID; do sleep 0.05; done`,
  scancel: 'echo "scancel $*"; kill -USR1 "$(cat "$NOTES/srun.pid")"',
  scontrol: 'echo "scontrol $*"',
};

async function submit(status: number, warned: boolean, ...flags: string[]) {
  const folder = temporaryFolder();
  for (const [name, text] of Object.entries(COMMANDS))
    writeFileSync(join(folder, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  const slurm = { SLURM_JOB_ID: "77", SLURM_NTASKS: "32", SLURM_CPUS_PER_TASK: "8" };
  const own = { NOTES: folder, STATUS: `${status}`, WAITS: warned ? "1" : "" };
  const env = { PATH: folder + delimiter + process.env.PATH, ...slurm, ...own };
  const job = spawn("bash", ["examples/slurm.sbatch", ...flags], { cwd: ROOT, env });
  onTestFinished(() => void job.kill("SIGKILL"));
  let printed = "";
  job.stdout.setEncoding("utf8").on("data", (text) => {
    printed += text;
    if (printed === "training\n") job.kill("SIGUSR1");
  });
  const [code] = await once(job, "close");
  return { code, printed, words: readFileSync(join(folder, "srun.arguments"), "utf8").trim().split("\n") };
}

describe.skipIf(process.platform === "win32")("the Slurm script", () => {
  const PASSED_ON = "training\nscancel --signal=USR1 77\n";

  test.each([
    ["requeues a run that saved on the warning", 143, true, 0, `${PASSED_ON}scontrol requeue 77\n`],
    ["ends with a run that finished after the warning", 0, true, 0, PASSED_ON],
    ["fails with a run that failed after the warning", 1, true, 1, PASSED_ON],
    ["does not requeue a run that its user stopped", 143, false, 143, ""],
  ])("%s", async (_, status, warned, code, printed) => {
    expect(await submit(status, warned)).toMatchObject({ code, printed });
  });

  test("passes flags on whole, and keeps the config's tokens a step on 32 GPUs", async () => {
    const { words } = await submit(0, false, "--train-data", "my tokens/*.bin");
    expect(words.slice(-2)).toEqual(["--train-data", "my tokens/*.bin"]);
    const { stdout } = await runner(ROOT, `${words.slice(words.indexOf("--config"), -2).join(" ")} --dry-run`);
    expect(JSON.parse(stdout)).toMatchObject({ gpus: 32, tokens_per_step: 1_310_720 });
  });
});
