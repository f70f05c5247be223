import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { LocalCollective } from "../../../server-runner/distributed/local.ts";
import { makePlace, openMesh } from "../../../server-runner/distributed/mesh.ts";
import { loadMpi } from "../../../server-runner/distributed/mpi-library.ts";
import { from } from "../../support/tiers.ts";
import { skipMpi, skipMpich, startJob, TRANSPORTS, userMpirun, WITH_MPICH } from "./jobs.ts";

function passed(count: number) {
  return {
    code: 0,
    stdout: `${Array.from({ length: count }, (_, rank) => `${rank}/${count}`).join(" ")}\n`,
    stderr: "",
  };
}

describe.each(TRANSPORTS)("%s", (transport) => {
  test.each(from("full") ? [2, 3, 8] : [3])("the collectives match plain arithmetic on %i ranks", async (count) => {
    expect(await startJob({ scene: "arithmetic", count, transport }).ended()).toEqual(passed(count));
  });
});

test.skipIf(skipMpich)("they do under MPICH", async () => {
  const job = startJob({ scene: "arithmetic", count: 3, transport: "mpi" }, { env: WITH_MPICH });
  expect(await job.ended()).toEqual(passed(3));
});

test.for([
  [undefined, "no"],
  ["yes", "yes"],
])("UCX's memory hooks, given as %s, are %s when MPI loads", async ([given, expected], { onTestFinished }) => {
  vi.stubEnv("UCX_MEM_EVENTS", given);
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(loadMpi([])).rejects.toThrow("No MPI library loads");
  expect(process.env.UCX_MEM_EVENTS).toBe(expected);
});

test.skipIf(skipMpi)("they do in a job that the user's mpirun started", async () => {
  expect(await startJob({ scene: "arithmetic", count: 1 }, { under: userMpirun(2) }).ended()).toEqual(passed(2));
});

test("a local call rejects when a rank closes, and names it", async () => {
  const { place, remove } = makePlace();
  const meshes = await Promise.all([0, 1, 2].map((rank) => openMesh(place, rank, 3)));
  remove();
  const calls = [0, 2].map((rank) => new LocalCollective(rank, meshes[rank]).allReduce(new Float32Array(9)));
  for (const link of meshes[1]) link.close();
  await Promise.all(calls.map((call) => expect(call).rejects.toThrow("Rank 1 has left the job.")));
  for (const link of meshes.flat()) link.close();
});

test.runIf(process.platform === "linux")("every socket of a local job is a Unix socket", async () => {
  const job = startJob({ scene: "steps", count: 2, transport: "local" });
  const [first] = await job.running();
  const socketsOf = (pid: number): string[] =>
    readdirSync(`/proc/${pid}/fd`).flatMap(
      (fd) => /^socket:\[(\d+)/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1] ?? [],
    );
  const sockets = job.processes().flatMap(socketsOf);
  const unix = readFileSync("/proc/net/unix", "utf8")
    .split("\n")
    .map((line) => line.split(/\s+/)[6]);
  expect(socketsOf(first).length).toBeGreaterThan(2);
  expect(sockets.filter((inode) => !unix.includes(inode))).toEqual([]);
});
