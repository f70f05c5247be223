import { realpathSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { foreignJob } from "../../../server-runner/distributed/join.ts";
import { mpirunCommand } from "../../../server-runner/distributed/mpirun.ts";
import { chooseMpi } from "../../../server-runner/distributed/start.ts";
import { temporaryFolder } from "../../support/temporary-folder.ts";
import { mpi, skipMpi, skipMpich, startJob, TRANSPORTS, userMpirun, WITH_MPICH } from "./jobs.ts";

describe.each(TRANSPORTS)("%s", (transport) => {
  test("ranks get their arguments, variables and folder, and their output and exit code come back", async () => {
    const [cwd, args] = [realpathSync(temporaryFolder()), ["a 'b' $HOME; c", "-n"]];
    const job = startJob({ scene: "echo", count: 2, transport, env: { GREETING: "hello" } }, { cwd, args });
    const { code, stdout, stderr } = await job.ended();
    expect(JSON.parse(stdout)).toEqual([cwd, "hello", ...args]);
    expect(stderr.trimEnd().split("\n").sort()).toEqual(["rank 0 is here", "rank 1 is here"]);
    expect(code).toBe(2);
  });

  test("a stop ends all ranks with the signal's code", async () => {
    const [signal, code] = transport === "mpi" ? (["SIGINT", 130] as const) : (["SIGTERM", 143] as const);
    const scene = transport === "mpi" && mpi?.family === "MPICH" ? "steps" : "apart";
    const job = startJob({ scene, count: 2, transport });
    await job.running();
    job.child.kill(signal);
    expect(await job.ended()).toEqual({ code, stdout: "", stderr: expect.stringMatching(/^Running as .*\n$/) });
  });
});

/** What `srun --pty -n 8 bash` sets. */
const SLURM_SHELL = { SLURM_PROCID: "0", SLURM_STEP_NUM_TASKS: "8", SLURM_PTY_PORT: "45418" };

test.skipIf(skipMpich)("a stop reaches ranks under MPICH", async () => {
  const job = startJob({ scene: "steps", count: 2, transport: "mpi" }, { env: WITH_MPICH });
  await job.running();
  job.child.kill("SIGTERM");
  expect((await job.ended()).code).toBe(143);
});

test.skipIf(skipMpi)("ranks that are each a world of one refuse to go on", async () => {
  // MPICH's variables, in a process that no launcher has connected to any other.
  const env = { PMI_RANK: "0", PMI_SIZE: "2" };
  const { code, stderr } = await startJob(
    { scene: "steps", count: 1 },
    { env, under: [...userMpirun(1), "env", "-u", "OMPI_COMM_WORLD_SIZE"] },
  ).ended();
  expect(stderr).toMatch(/2 ranks were started, but .* sees 1/);
  expect(code).not.toBe(0);
});

test.each([
  [
    { OMPI_COMM_WORLD_RANK: "1", OMPI_COMM_WORLD_SIZE: "4" },
    { rank: 1, size: 4, family: "Open MPI" },
  ],
  [
    { PMI_RANK: "0", PMI_SIZE: "2" },
    { rank: 0, size: 2, family: "MPICH" },
  ],
  [
    { SLURM_PROCID: "3", SLURM_STEP_NUM_TASKS: "8", PMIX_RANK: "3" },
    { rank: 3, size: 8 },
  ],
  [{ PMIX_RANK: "2" }, { rank: 2 }],
  [{ SLURM_PROCID: "0", SLURM_NTASKS: "8" }, undefined],
  [{ SLURM_PROCID: "0", SLURM_STEP_NUM_TASKS: "1", PMIX_RANK: "0" }, undefined],
  [{ ...SLURM_SHELL, PMIX_RANK: "0", PMI_RANK: "0", PMI_SIZE: "8" }, undefined],
  [
    { ...SLURM_SHELL, SLURM_TASK_PID: `${process.pid}` },
    { rank: 0, size: 8 },
  ],
  [
    { ...SLURM_SHELL, PMI_RANK: "1", PMI_SIZE: "2", MPI_LOCALRANKID: "1" },
    { rank: 1, size: 2, family: "MPICH" },
  ],
  [{}, undefined],
])("the variables %j mean the job %j", (env, job) => {
  expect(foreignJob(env)).toEqual(job);
});

test("mpirun gets a token by name only, and the user's own settings win", ({ onTestFinished }) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("HF_TOKEN", "hf_secret")
    .stubEnv("https_proxy", "http://me:hf_secret@127.0.0.1:3128")
    .stubEnv("OMPI_MCA_btl", "self,tcp");
  const { command, env } = mpirunCommand(
    { launcher: "mpirun", family: "Open MPI" },
    { count: 2, command: ["node"], env: {} },
  );
  for (const name of ["HF_TOKEN", "HF_HOME", "https_proxy", "no_proxy"])
    expect(command.join(" ")).toContain(`-x ${name} `);
  expect(command.join(" ")).not.toContain("hf_secret");
  expect(env).toMatchObject({ HF_TOKEN: "hf_secret", OMPI_MCA_btl: "self,tcp", OMPI_MCA_pml: "ob1" });
});

test("settings that cannot work are refused, and without MPI the transport is local", ({ onTestFinished }) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("PATH", "");
  expect(chooseMpi({})).toBeUndefined();
  expect(() => chooseMpi({ transport: "mpi" })).toThrow("--transport mpi needs MPI");
  expect(() => chooseMpi({ hostfile: "no-such-hosts" })).toThrow("--hostfile no-such-hosts is not a file");
  expect(() => chooseMpi({ hostfile: "hosts", transport: "local" })).toThrow("stays on one machine");
});
