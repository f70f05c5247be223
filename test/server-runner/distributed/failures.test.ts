import { once } from "node:events";
import { hostname } from "node:os";
import { describe, expect, test } from "vitest";
import { FailureDetector } from "../../../server-runner/distributed/failure-detector.ts";
import { type Report, ticksIn } from "../../../server-runner/distributed/job.ts";
import { from } from "../../support/tiers.ts";
import { stateOf } from "../long-run.ts";
import { skipMpi, skipMpich, startJob, TRANSPORTS, userMpirun, WITH_MPICH } from "./jobs.ts";

const stallTimeout = 3;
const verdict = (rank: number, text: string) => ({
  code: 1,
  stderr: expect.stringContaining(`Verdict: Rank ${rank} (${hostname()}) ${text}`),
});

test("a rank that fails with a call under way is named, though that call fails too", async () => {
  const job = startJob({ scene: "abandons", count: 2, transport: "local" });
  expect(await job.ended()).toMatchObject(verdict(1, "ended before the others, with exit code 1."));
});

describe.skipIf(process.platform === "win32").each(TRANSPORTS)("%s", (transport) => {
  // The watchdog and the failure detector are the same under both transports.
  const everyScene = transport === "local" || from("full");

  test("a killed rank ends the job, and no rank is left, not even a stopped one", async () => {
    const job = startJob({ scene: "steps", count: 3, transport });
    const pids = await job.running();
    process.kill(pids[2], "SIGSTOP");
    process.kill(pids[1], "SIGKILL");
    expect(await job.ended()).toMatchObject(verdict(1, "was killed by SIGKILL."));
  });

  test("the job ends only once a rank that is slow to die is gone", async () => {
    const job = startJob({ scene: "heavy", count: 2, transport });
    const pids = await job.running();
    await expect.poll(() => job.printed.stderr).toContain("Holding.");
    process.kill(pids[0], "SIGKILL");
    await once(job.child, "exit");
    expect(pids.filter(stateOf)).toEqual([]);
  });

  test("a rank that throws is named, and its error is shown", async () => {
    const outcome = await startJob({ scene: "throws", count: 2, transport }).ended();
    expect(outcome).toMatchObject(verdict(1, "ended before the others, with exit code 1."));
    expect(outcome.stderr).toContain("Error: Out of memory");
  });

  test.runIf(everyScene)("a rank that leaves with code 0 while the others wait is a failure", async () => {
    const job = startJob({ scene: "quits", count: 2, transport });
    expect(await job.ended()).toMatchObject(verdict(1, "ended before the others, with exit code 0."));
  });

  test.runIf(everyScene)("a stopped rank has stalled", async () => {
    const job = startJob({ scene: "steps", count: 2, transport, stallTimeout });
    process.kill((await job.running())[0], "SIGSTOP");
    expect(await job.ended()).toMatchObject(verdict(0, "has stalled"));
  });

  const scene = transport === "mpi" ? "hung" : "blocked";
  test(`so has a ${scene} one`, async () => {
    const job = startJob({ scene, count: 2, transport, stallTimeout });
    expect(await job.ended()).toMatchObject(verdict(1, "has stalled"));
  });

  test.runIf(everyScene)("slow work that makes progress is no stall, and neither is waiting for it", async () => {
    const job = startJob({ scene: "slow", count: 2, transport, stallTimeout });
    expect(await job.ended()).toEqual({ code: 0, stdout: "", stderr: "" });
  });

  test.each([
    ["kill()", "SIGHUP", 137],
    ["kill -9 of the launcher", "SIGKILL", "SIGKILL"],
  ] as const)("%s leaves no process", async (_, signal, code) => {
    const job = startJob({ scene: "steps", count: 2, transport });
    process.kill((await job.running())[1], "SIGSTOP");
    job.child.kill(signal);
    expect((await job.ended()).code).toBe(code);
  });
});

test.skipIf(skipMpich)("under MPICH, a killed rank is named", async () => {
  const job = startJob({ scene: "steps", count: 2, transport: "mpi" }, { env: WITH_MPICH });
  process.kill((await job.running())[1], "SIGKILL");
  expect(await job.ended()).toMatchObject(verdict(1, "was killed by SIGKILL."));
});

test.skipIf(skipMpi)(
  "in the user's own job, a stalled rank is named and killed, and mpirun ends the rest",
  async () => {
    const { code, stderr } = await startJob(
      { scene: "hung", count: 1, stallTimeout },
      { under: userMpirun(2) },
    ).ended();
    expect(stderr.match(/Rank \d.* has stalled/g)).toEqual([`Rank 1 (${hostname()}) has stalled`]);
    expect(code).not.toBe(0);
  },
);

test.each([
  ["a host that falls silent", [0], "Rank 1 (node1) does not answer"],
  ["a broken link", [0, 1], "all waiting for each other"],
])("%s ends the job, a little after the timeout", (_, heard, message) => {
  const detector = new FailureDetector(2, 60);
  const heartbeat = (rank: number): Report => ({
    type: "heartbeat",
    rank,
    host: `node${rank}`,
    pid: 1,
    activity: "waiting",
  });
  detector.hear(heartbeat(1));
  for (let tick = 0; tick < ticksIn(100); tick++) {
    if (tick === ticksIn(60)) expect(detector.verdict).toBeUndefined();
    for (const rank of heard) detector.hear(heartbeat(rank));
    detector.tick();
  }
  expect(detector.verdict?.message).toContain(message);
});
