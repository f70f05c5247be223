// The runner in a job that the user's own mpirun started.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { lockRun } from "../../server-runner/host/run-lock.ts";
import { skipMpi, start, userMpirun } from "./distributed/jobs.ts";
import { ENDLESS, folderWithJob, loggedSteps, until } from "./long-run.ts";
import { MAIN, runner } from "./runner-process.ts";

function launch(cwd: string, flags: string) {
  return start([...userMpirun(2), process.execPath, MAIN, ...`${ENDLESS} --out run ${flags}`.split(" ")], { cwd });
}

describe.skipIf(skipMpi)("under mpirun", () => {
  test("another --gpus, and a folder in use, end all ranks with one message", async () => {
    const folder = folderWithJob();
    await lockRun(join(folder, "run"));
    for (const [flags, message] of [
      ["--gpus 3", "--gpus is 3, but mpirun or srun started 2 ranks"],
      ["--gpus 2", `run is in use by a run with process id ${process.pid}`],
    ]) {
      const { code, stderr } = await launch(folder, flags).ended();
      expect([code, stderr.match(/^Error.*/gm)]).toEqual([2, [expect.stringContaining(message)]]);
    }
  });

  test("rank 0 holds train.pid and reports, and stopping it stops all with a checkpoint", async () => {
    const folder = folderWithJob();
    const run = join(folder, "run");
    const job = launch(folder, "--zero 2");
    const log = (): string => (existsSync(join(run, "train.log")) ? readFileSync(join(run, "train.log"), "utf8") : "");
    await until("a step", () => log().includes("step 1/"));
    expect(await runner(folder, "stop run")).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^Status +Stopped/),
    });
    const { code, stderr } = await job.ended();
    expect([code, stderr.match(/^Ranks +2/gm)?.length]).toEqual([143, 1]);
    expect(existsSync(join(run, `checkpoint-${String(loggedSteps(run).length).padStart(7, "0")}`))).toBe(true);
  });
});
