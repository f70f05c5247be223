// Long runs as people handle them: in the background, with signals and limits, and with restarts.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { skipMpi } from "./distributed/jobs.ts";
import {
  allEnd,
  descendants,
  ENDLESS,
  folderWithJob,
  JOB,
  Launch,
  loggedSteps,
  ownerOf,
  ranksOf,
  running,
  signal,
  TWO,
  until,
} from "./long-run.ts";
import { runner } from "./runner-process.ts";

const logOf = (run: string): string => readFileSync(join(run, "train.log"), "utf8");
const matching = (pattern: string | RegExp): unknown => expect.stringMatching(pattern);

describe.runIf(process.platform === "linux")("the runner", () => {
  test("trains in the background, keeps a second launch out, and is watched, stopped and resumed", async () => {
    const folder = folderWithJob();
    const run = join(folder, "run");
    const line = `${ENDLESS} ${TWO} --zero 1 --out run --detach`;
    const { code, stderr } = await runner(folder, line);
    const pid = ownerOf(run);
    expect(code).toBe(0);
    expect(stderr).toMatch(new RegExp(`^Ranks +2.*local\nRank 0 +${hostname()}, .*\nRank 1 .*\nZeRO +stage 1`, "m"));
    expect(stderr).toMatch(/^Tokens +32 a step, [\d,]+ in all$/m);
    expect(stderr).toMatch(new RegExp(`id ${pid}\\.\nTo watch: runner status run.*\nTo stop: runner stop run\n$`));
    await until("a step", () => logOf(run).includes("step 2/"));
    const all = [pid, ...descendants(pid)];
    expect(readFileSync(`/proc/${pid}/maps`, "utf8")).not.toContain("dawn.node");
    expect(readFileSync(`/proc/${ranksOf(pid, run)[1]}/maps`, "utf8")).toContain("dawn.node");
    for (const target of [pid, ...ranksOf(pid, run)]) process.kill(target, "SIGHUP");

    expect(await runner(folder, line)).toMatchObject({ code: 2, stderr: matching(`in use .* process id ${pid}\\.`) });
    expect(readFileSync(join(run, "train.pid"), "utf8")).toBe(`${pid}\n`);
    const status = await runner(folder, "status run");
    expect(status.stdout).toMatch(/^Status +Running.*\nStep +\d+\/1000000\nLoss +\d\.\d{4} .*\nTime left +\d+[hms]/);

    const stop = await runner(folder, "stop run");
    const step = loggedSteps(run).length;
    const checkpoint = `run/checkpoint-${String(step).padStart(7, "0")}`;
    expect(stop).toMatchObject({ code: 0, stdout: matching(`^Status +Stopped\n[^]*Checkpoint +${checkpoint}\n`) });
    expect(existsSync(join(folder, checkpoint, "state.json"))).toBe(true);
    await allEnd(all);
    // Had it sent a signal, that could have been a second one, which ends a run without saving.
    expect(logOf(run)).toContain("Stopping with a checkpoint (runner stop)");
    const lines = logOf(run).trimEnd().split("\n");
    expect(lines.filter((text) => / {2}loss /.test(text))).toHaveLength(step);
    expect([new Set(lines).size, lines.at(-1)]).toEqual([lines.length, "To resume: runner --resume run"]);

    // The run's own count of GPUs applies.
    const resumed = new Launch(folder, "--resume run --transport local");
    await resumed.reaches();
    resumed.child.kill("SIGINT");
    expect(await resumed.ended).toMatchObject({ code: 130, stderr: matching(`Ranks +2[^]*from step ${step}\n`) });
  });

  test("reports a check that fails in the ranks once, does not restart, and leaves nothing", async () => {
    const folder = folderWithJob();
    const outcome = await runner(folder, `${JOB} ${TWO} --seq-len 4000 --detach --max-restarts 2`);
    expect(outcome).toEqual({ code: 2, stdout: "", stderr: matching(/^Error: [^\n]*\n$/) });
    expect(readdirSync(folder)).toEqual(["a.txt", "speck.json"]);
  });

  test("stops on Slurm's warnings and at a time limit, and the same command resumes without --out", async () => {
    const folder = folderWithJob();
    const first = new Launch(folder, ENDLESS);
    await first.reaches();
    first.child.kill("SIGHUP");
    first.child.stdout.destroy();
    await first.reaches();
    for (const name of ["SIGUSR1", "SIGUSR2", "SIGTERM"] as const) first.child.kill(name);
    expect(await first.ended).toMatchObject({ code: 143, stderr: expect.not.stringContaining("Debugger") });

    const [name] = readdirSync(join(folder, "runs"));
    const run = join(folder, "runs", name);
    const step = loggedSteps(run).length;
    const second = new Launch(folder, ENDLESS);
    await second.reaches();
    second.child.kill("SIGUSR2");
    expect(await second.ended).toMatchObject({ code: 143, stderr: matching(`${name}, resuming from step ${step}\n`) });

    // On a busy machine a short limit passes before the first step.
    const before = loggedSteps(run).length;
    for (let seconds = 6; loggedSteps(run).length === before; seconds *= 3) {
      const limited = await runner(folder, `${ENDLESS} --time-limit ${seconds}s`);
      expect(limited.code).toBe(143);
    }
    expect(logOf(run)).toMatch(`(--time-limit)`);
    expect(readdirSync(run)).toContain(`checkpoint-${String(loggedSteps(run).length).padStart(7, "0")}`);
    expect(await runner(folder, `${ENDLESS} --seed 1 --max-steps 1`)).toMatchObject({ code: 0 });
    const other = readdirSync(join(folder, "runs")).filter((entry) => entry !== name);
    expect(other).toHaveLength(1);
    expect((await runner(folder, `status runs/${other[0]}`)).stdout).toMatch(/^Status +Finished\nStep +1\/1\n/);
  });

  test.skipIf(skipMpi)("saves when Slurm's warning also reaches the mpirun that it started", async () => {
    const folder = folderWithJob();
    const launch = new Launch(folder, `${ENDLESS} --gpus 2 --transport mpi --out run`);
    await launch.reaches();
    const [mpirun] = descendants(launch.pid).filter((pid) =>
      /^(mpirun|orterun)/.test(readFileSync(`/proc/${pid}/comm`, "utf8")),
    );
    for (const pid of [mpirun, launch.pid]) process.kill(pid, "SIGUSR1");
    expect(await launch.ended).toMatchObject({ code: 143, stderr: matching("To resume: ") });
  });

  test.for(["--gpus 1", TWO, "--gpus 2 --transport mpi"])(
    "stops cleanly under warnings that keep coming until each process is gone: %s",
    async (flags, { skip }) => {
      skip(skipMpi && flags.endsWith("mpi"));
      const launch = new Launch(folderWithJob(), `${ENDLESS} ${flags} --out run`);
      await launch.reaches();
      const all = [launch.pid, ...running(launch.pid, "supervised-rank")];
      const warnAll = (): boolean => {
        for (const pid of all) for (const name of ["SIGUSR1", "SIGUSR2"] as const) signal(pid, name);
        return launch.hasEnded;
      };
      await until("the run's end", warnAll, 1);
      expect(await launch.ended).toMatchObject({ code: 143, stderr: matching(/\nTo resume: .*\n$/) });
    },
  );

  test("stops a run on another machine through its folder, and signals nothing", async () => {
    const folder = folderWithJob();
    const launch = new Launch(folder, `${ENDLESS} --out run`);
    await launch.reaches();
    vi.stubEnv("NODE_OPTIONS", `--import ${new URL("other-host.mjs", import.meta.url)}`);
    onTestFinished(() => void vi.unstubAllEnvs());
    const stop = new Launch(folder, "stop run");
    expect(await launch.ended).toMatchObject({ code: 143, stderr: expect.stringContaining("(runner stop)") });
    expect((await stop.ended).stderr).toContain(`process id ${launch.pid} on ${hostname()}`);
  });

  test("restarts after a lost GPU, a stalled rank and a dead one, until --max-restarts is spent", async () => {
    vi.stubEnv("NODE_OPTIONS", `--import ${new URL("losable-gpu.mjs", import.meta.url)}`);
    onTestFinished(() => void vi.unstubAllEnvs());
    const folder = folderWithJob();
    const run = join(folder, "run");
    // Besides compiling, which is progress, a start does what a dry run does. So this timeout suits any machine.
    const began = performance.now();
    await runner(folder, `${JOB} --dry-run`);
    const seconds = Math.ceil(5 + (3 * (performance.now() - began)) / 1000);
    const flags = `--out run --resume never --save-every 2 --max-restarts 2 --stall-timeout ${seconds}`;
    const launch = new Launch(folder, `${ENDLESS} ${TWO} ${flags}`);
    const all: number[] = [];
    for (const [restarts, name] of (["SIGURG", "SIGSTOP", "SIGKILL"] as const).entries()) {
      await launch.until("a restart", () => launch.stderr.split("Restarting").length > restarts);
      await launch.reaches(5);
      all.push(...descendants(launch.pid));
      process.kill(ranksOf(launch.pid, run)[1], name);
    }
    expect(await launch.ended).toMatchObject({ code: 1 });
    await allEnd(all);
    expect(logOf(run).match(/^(Error|Restarting|The driver).*|resuming/gm)).toEqual([
      "The driver has a last word.",
      matching(/rank 1: The GPU device was lost/),
      matching(/1 of 2/),
      "resuming",
      matching(/Rank 1 .* has stalled/),
      matching(/2 of 2/),
      "resuming",
      matching(/Rank 1 .* was killed/),
    ]);
    const steps = loggedSteps(run).map(({ step }) => step);
    expect(steps).toEqual(steps.map((_, index) => index + 1));
  });

  test("does not restart a run that has diverged", async () => {
    const { code, stderr } = await runner(folderWithJob(), `${JOB} ${TWO} --max-steps 8 --lr 1e30 --max-restarts 1`);
    expect([code, stderr.match(/^(Error|Restarting).*/gm)]).toEqual([1, [matching(/^Error: The run has diverged/)]]);
  });
});
