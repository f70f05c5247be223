// The command with which each family of MPI starts the ranks.

import { RELAYED_STOP, REPORT_END, REPORT_START } from "./job.ts";
import type { Installation } from "./mpi-install.ts";

/** What a rank on another host needs of the environment. */
const PASSED_ON = [
  /^(HF_|HUGGING_?FACE_|VK_|SHADERGRAD_)/,
  /^(CUDA_VISIBLE_DEVICES|LD_LIBRARY_PATH|XDG_CACHE_HOME|CONDA_PREFIX|NODE_OPTIONS|npm_command)$/,
  /^((https?|no)_proxy|NODE_EXTRA_CA_CERTS|TRANSFORMERS_OFFLINE)$/i,
];

/**
 * Runs its arguments, reports how they ended, and succeeds. So the launcher learns who died before mpirun kills the
 * rest, and mpirun has nothing to say about an exit code such as 130.
 */
const REPORTER = [
  // mpirun also forwards SIGUSR1, which Slurm may send to every process, and which would end the shell.
  `trap : USR1 ${RELAYED_STOP.slice("SIG".length)}`,
  '"$@"',
  `printf '${REPORT_START}{"type":"ended","code":%d,"rank":%d}${REPORT_END}' $? "\${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" >&2`,
].join("; ");

export interface MpiLaunch {
  count: number;
  hostfile?: string;
  command: string[];
  /** Variables for the ranks, beyond this process's own. */
  env: NodeJS.ProcessEnv;
}

export function mpirunCommand(
  { launcher, family }: Installation,
  { count, hostfile, command, env }: MpiLaunch,
): { command: string[]; env: NodeJS.ProcessEnv } {
  const rest = ["-n", `${count}`, "-wdir", process.cwd(), "/bin/sh", "-c", REPORTER, "rank", ...command];
  if (family === "MPICH") {
    // It passes on the whole environment by itself.
    const hosts = hostfile ? ["-f", hostfile] : ["-launcher", "fork", "-hosts", "localhost", "-localhost", "localhost"];
    return { command: [launcher, "-bind-to", "none", ...hosts, ...rest], env: { ...process.env, ...env } };
  }
  const defaults = {
    OMPI_MCA_mpi_yield_when_idle: "1",
    OMPI_MCA_mpi_warn_on_fork: "0",
    ...(!hostfile && { OMPI_MCA_pml: "ob1", OMPI_MCA_btl: "self,vader", OMPI_MCA_oob_tcp_if_include: "lo" }),
  };
  if (process.platform === "darwin" && !hostfile) defaults.OMPI_MCA_oob_tcp_if_include = "lo0";
  if (process.env.OMPI_MCA_oob_tcp_if_exclude) delete defaults.OMPI_MCA_oob_tcp_if_include; // It refuses both at once.
  // Only names go on the command line, where anyone could read a token.
  const names = [
    ...Object.keys(process.env).filter((name) => PASSED_ON.some((pattern) => pattern.test(name))),
    ...Object.keys(env),
  ];
  const options = [
    ...["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    ...(hostfile ? ["--hostfile", hostfile] : ["--host", `localhost:${count}`]),
    ...[...new Set(names)]
      .filter((name) => (env[name] ?? process.env[name]) !== undefined)
      .flatMap((name) => ["-x", name]),
  ];
  return { command: [launcher, ...options, ...rest], env: { ...defaults, ...process.env, ...env } };
}
