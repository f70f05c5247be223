// Whatever ends a run on two ranks, the same command then finishes it with the bytes of an unbroken one.

import { execFileSync, spawnSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { findMpi } from "../../server-runner/distributed/mpi-install.ts";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { hash32 } from "../../src/random.ts";
import { verifyCheckpoint } from "../../src/runs/folder/checkpoints.ts";
import { checkpointSteps, type RunRecord, readRunRecord, runMark } from "../../src/runs/index.ts";
import { from } from "../support/tiers.ts";
import {
  allEnd,
  descendants,
  folderWithJob,
  freeze,
  JOB,
  Launch,
  loggedSteps,
  ranksOf,
  running,
  signal,
  stateOf,
} from "./long-run.ts";
import { runner } from "./runner-process.ts";

// Six kills reach each of the three processes, within a save and outside one.
const [STEPS, KILLS] = from("full") ? [200, 20] : [100, 6];
const store = new FileStore();

/** The sum of two numbers is the same on either transport. */
function command(out: string, transport = "local"): string {
  return `${JOB} --gpus 2 --transport ${transport} --dropout 0.1 --max-steps ${STEPS} --save-every 3 --keep-last 1 --out ${out}`;
}

function resultOf(run: string): object {
  const files = ["final/model.safetensors", `checkpoint-0000${STEPS}/optimizer.safetensors`];
  const bytes = files.map((file) => readFileSync(join(run, file), "base64"));
  return { bytes, steps: loggedSteps(run), entries: readdirSync(run) };
}

let unbroken: object | undefined;
async function expectUnbroken(folder: string, out: string): Promise<void> {
  if (!unbroken) {
    expect(await runner(folder, command("whole"))).toMatchObject({ code: 0 });
    expect(loggedSteps(join(folder, "whole"))).toHaveLength(STEPS);
    unbroken = resultOf(join(folder, "whole"));
  }
  expect(resultOf(join(folder, out))).toEqual(unbroken);
}

/** Every checkpoint that can be seen. Gives their steps. */
async function expectWholeCheckpoints(run: string): Promise<number[]> {
  const steps = await checkpointSteps(store, run);
  const record = (await readRunRecord(store, run)) as RunRecord;
  for (const step of steps) await verifyCheckpoint(store, run, step, runMark(record));
  return steps;
}

function isSaving(run: string): boolean {
  return readdirSync(run).some((name) => name.startsWith(".partial-checkpoint"));
}

/** Returns with rank 0 held still, and half a checkpoint on the disk. */
async function freezeInSave(launch: Launch, run: string, first: number): Promise<void> {
  for (;;) {
    await launch.until("a save", () => isSaving(run), 1);
    await freeze(first);
    if (isSaving(run)) return;
    process.kill(first, "SIGCONT");
  }
}

describe.runIf(process.platform === "linux")("a run on two ranks", () => {
  test(`survives kill -9 of the runner or a rank at ${KILLS} seeded moments`, async () => {
    const folder = folderWithJob();
    const run = join(folder, "run");
    const torn = new Set<number>();
    for (let kill = 0; kill < KILLS; kill++) {
      const [victim, inSave] = [kill % 3, kill % 2 === 1];
      const launch = new Launch(folder, command("run", kill % 7 === 5 && findMpi() ? "mpi" : "local"));
      await launch.reaches();
      const [all, ranks] = [descendants(launch.pid), ranksOf(launch.pid, run)];
      await launch.reaches(6 * kill + (hash32(kill) % 6));
      if (inSave) await freezeInSave(launch, run, ranks[0]);
      process.kill([...ranks, launch.pid][victim], "SIGKILL");

      const { code, stderr } = await launch.ended;
      expect(code).toBe(victim === 2 ? "SIGKILL" : 1);
      if (victim < 2) expect(stderr).toMatch(new RegExp(`^Error: Rank ${victim} .*killed by SIGKILL`, "m"));
      if (victim < 2) expect(ranks.filter(stateOf)).toEqual([]);
      await allEnd(all);
      if (inSave && isSaving(run)) torn.add(victim);
      await expectWholeCheckpoints(run);
    }
    expect(torn.size).toBe(3);
    expect(await runner(folder, command("run"))).toMatchObject({ code: 0 });
    await expectUnbroken(folder, "run");
  });

  test("is not written to by a relaunch while a rank of the killed runner is left", async () => {
    const folder = folderWithJob();
    const run = join(folder, "run");
    const old = new Launch(folder, command("run"));
    await old.reaches(10);
    const [all, [first], watchdogs] = [descendants(old.pid), ranksOf(old.pid, run), running(old.pid, "watchdog")];
    await freezeInSave(old, run, first);
    onTestFinished(() => watchdogs.forEach((pid) => void signal(pid, "SIGCONT")));
    for (const pid of watchdogs) await freeze(pid); // They would kill the ranks at once.
    old.child.kill("SIGKILL");
    await old.ended;
    expect((await runner(folder, "status run")).stdout).toMatch(/^Status +Dead/);
    const before = loggedSteps(run);

    const next = new Launch(folder, command("run"));
    await next.until("its wait", () => next.stderr.includes(`whether process id ${first} still uses run`));
    expect([isSaving(run), loggedSteps(run)]).toEqual([true, before]);
    for (const pid of watchdogs) process.kill(pid, "SIGCONT");
    expect(await next.ended).toMatchObject({ code: 0 });
    await allEnd(all);
    await expectUnbroken(folder, "run");
  });

  test("survives a full disk, and is refused on one that is too small", async ({ skip }) => {
    const folder = folderWithJob();
    const [disk, run, filler] = ["disk", "disk/run", "disk/filler"].map((name) => join(folder, name));
    mkdirSync(disk);
    const mounted = spawnSync("mount", ["-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]);
    skip(mounted.status !== 0 && !process.env.CI, "Only root can mount a small disk");
    expect(mounted.status).toBe(0);
    onTestFinished(() => void execFileSync("umount", ["--lazy", disk]));
    function fill(): void {
      expect(() => appendFileSync(filler, Buffer.alloc(2 ** 21))).toThrow("ENOSPC");
    }

    fill();
    truncateSync(filler, 2 ** 20 - 150_000);
    const refused = await runner(folder, command("disk/run"));
    expect(refused).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/^Error: The disk of disk\/run has .*\n.*\n$/),
    });
    expect(existsSync(run)).toBe(false);
    rmSync(filler);

    const line = `${command("disk/run")} --max-restarts 1`;
    const launch = new Launch(folder, line);
    // Saves are written in the background. That of step 12 begins only once that of step 9 is complete.
    await launch.reaches(13);
    await freezeInSave(launch, run, ranksOf(launch.pid, run)[0]);
    fill();
    process.kill(ranksOf(launch.pid, run)[0], "SIGCONT");
    // If that save was as good as done, the old checkpoint's room is freed.
    const filling = setInterval(fill, 20);
    const { code, stderr } = await launch.ended.finally(() => clearInterval(filling));
    expect(code).toBe(1);
    expect(stderr.match(/^(Error|Restarting).*/gm)).toEqual([expect.stringMatching(/^Error: disk\/run\/.*ENOSPC/)]);
    const [saved] = await expectWholeCheckpoints(run);
    expect(saved).toBeGreaterThanOrEqual(9);
    expect(readdirSync(run).filter((name) => /partial|tmp|pid/.test(name))).toEqual([]);
    expect((await runner(folder, "status disk/run")).stdout).toMatch(/^Status +Failed/);

    rmSync(filler);
    expect(await runner(folder, line)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining(`from step ${saved}\n`),
    });
    await expectUnbroken(folder, "disk/run");
  });
});
