// How a process finds out that it is one rank of several, and connects to the others.

import { hostname } from "node:os";
import { InputError } from "../../src/errors.ts";
import { type Collective, onAllRanks, Ranks } from "../../src/gpu/index.ts";
import { statusOf } from "../host/pid-file.ts";
import { DEFAULT_STALL_TIMEOUT, type RankSettings } from "./flags.ts";
import { Heartbeat } from "./heartbeat.ts";
import { encodeReport, isClean, JOB_VARIABLE, type Job, RELAYED_STOP, type Report } from "./job.ts";
import { LocalCollective } from "./local.ts";
import { openMesh } from "./mesh.ts";
import { MpiCollective } from "./mpi.ts";
import { type Family, findMpi, librariesOf } from "./mpi-install.ts";
import { loadMpi } from "./mpi-library.ts";

export interface Joined {
  collective: Collective;
  /** This rank's place among those on its host, and their number. */
  localRank: number;
  localSize: number;
  /** "local", or the MPI library's name and version. */
  transport: string;
  /** Call it when no more calls will be made. It never waits: MPI itself ends as the process exits. */
  close(): Promise<void>;
}

type Connection = Pick<Joined, "collective" | "transport" | "close">;

/** How long a rank that has failed waits for the others to fail too, where no launcher of ours decides that. */
const PATIENCE_MS = 5000;

/** What mpirun or srun says about this process. PMIx alone does not give the size. */
export function foreignJob(env = process.env): { rank: number; size?: number; family?: Family } | undefined {
  // In such a shell, Slurm's own MPI plugin sets PMI's variables too. Only an mpirun sets these two.
  if (isSlurmShell(env) && !env.OMPI_COMM_WORLD_RANK && !env.MPI_LOCALRANKID) return undefined;
  const variables: [rank: string, size: string, family?: Family][] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "Open MPI"],
    ["PMI_RANK", "PMI_SIZE", "MPICH"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"], // Only srun sets the second. The shell of sbatch has the first.
  ];
  for (const [rank, size, family] of variables) {
    if (!env[rank] || !env[size]) continue;
    return Number(env[size]) > 1 ? { rank: Number(env[rank]), size: Number(env[size]), family } : undefined;
  }
  return env.PMIX_RANK ? { rank: Number(env.PMIX_RANK) } : undefined;
}

/**
 * `srun --pty -n 8 bash` makes the shell task 0 of 8, but a command that is typed there runs once. An srun that is typed
 * there hands SLURM_PTY_PORT on to its tasks, which are ranks: they have no terminal.
 */
function isSlurmShell({ SLURM_PTY_PORT, SLURM_PROCID, SLURM_TASK_PID }: NodeJS.ProcessEnv): boolean {
  if (!SLURM_PTY_PORT || SLURM_PROCID !== "0") return false;
  const task = Number(SLURM_TASK_PID);
  return task !== process.pid && statusOf(task)?.hasTerminal !== false;
}

/** Undefined in a process that is no rank. Call it once, and early: it waits for all the others. */
export async function joinRanks(settings: RankSettings = {}): Promise<Joined | undefined> {
  const job: Job | undefined = JSON.parse(process.env[JOB_VARIABLE] ?? "null") ?? undefined;
  delete process.env[JOB_VARIABLE];
  const foreign = foreignJob();
  if (!job && !foreign) return undefined;
  if (!job && (settings.transport === "local" || settings.hostfile)) {
    const flag = settings.hostfile ? "--hostfile" : "--transport local";
    throw new InputError(`mpirun or srun has already started the ranks, so ${flag} cannot apply. Leave it out.`);
  }

  const rank = job?.local?.rank ?? foreign?.rank ?? 0;
  const report = (message: Report): unknown => job && process.stderr.write(encodeReport(message));
  if (job) {
    process.stdout.isTTY = false; // Open MPI makes it one, and `console.log` would then write colours.
    process.on("exit", (code) => report({ type: "leaving", rank, code }));
  }
  // The launcher sends this once every watchdog has reported. Rank 0 is told on standard input.
  if (job && !job.local) process.on(RELAYED_STOP, () => rank > 0 && starting.then((it) => it.order("SIGTERM")));
  const starting = Heartbeat.start({
    rank,
    stallTimeout: job?.stallTimeout ?? settings.stallTimeout ?? DEFAULT_STALL_TIMEOUT,
    reports: job !== undefined,
    obeys: job !== undefined && (rank === 0 || job.local !== undefined),
  });
  const heartbeat = await starting;
  const { collective: bare, ...connection } = job?.local
    ? await heartbeat.waitFor(() => connectLocally(job.local?.place ?? "", rank, job.size))
    : await connectMpi(heartbeat, job);

  let closed = false;
  const collective = around(bare, (call) =>
    heartbeat.waitFor(call).catch((error: Error) => {
      // A rank that fails may close while a bucket is still on its way. It is then the cause of the failure.
      if (!closed) report({ type: "stranded", rank });
      throw job ? onAllRanks(error) : error;
    }),
  );
  const hosts = await new Ranks(collective).gather(hostname());
  const neighbours = [...hosts.keys()].filter((other) => hosts[other] === hostname());
  return {
    ...connection,
    close() {
      closed = true;
      return connection.close();
    },
    collective,
    localRank: neighbours.indexOf(collective.rank),
    localSize: neighbours.length,
  };
}

async function connectLocally(place: string, rank: number, size: number): Promise<Connection> {
  const links = await openMesh(place, rank, size);
  const close = async (): Promise<void> => {
    for (const link of links) link.close();
  };
  return { collective: new LocalCollective(rank, links), transport: "local", close };
}

async function connectMpi(heartbeat: Heartbeat, job: Job | undefined): Promise<Connection> {
  const foreign = foreignJob();
  const library = await loadMpi(job?.libraries ?? librariesOf(foreign?.family, findMpi()));
  const collective = heartbeat.blockFor(() => new MpiCollective(library));

  // Node prints an uncaught error only after the exit handlers, so those must not wait.
  let crashed = false;
  process.on("uncaughtExceptionMonitor", () => {
    crashed = true;
  });
  process.on("exit", (code) => {
    if (crashed) return;
    if (job) heartbeat.blockFor(() => collective.leave(Number.POSITIVE_INFINITY));
    else collective.leave(isClean(code) ? Number.POSITIVE_INFINITY : PATIENCE_MS);
  });

  const size = job?.size ?? foreign?.size ?? Math.max(collective.size, (foreign?.rank ?? 0) + 1);
  if (collective.size !== size) {
    throw new InputError(
      `${size} ranks were started, but ${library.version} sees ${collective.size}, so each would train alone. ` +
        "Use the mpirun that belongs to this library, or give srun the --mpi=pmix or --mpi=pmi2 that it needs.",
    );
  }
  return { collective, transport: library.version, close: async () => {} };
}

/** The same collective, with every call made through `wrap`. */
function around(inner: Collective, wrap: (call: () => Promise<void>) => Promise<void>): Collective {
  return {
    rank: inner.rank,
    size: inner.size,
    allReduce: (values) => wrap(() => inner.allReduce(values)),
    reduceScatter: (values) => wrap(() => inner.reduceScatter(values)),
    allGather: (bytes) => wrap(() => inner.allGather(bytes)),
    allToAll: (bytes) => wrap(() => inner.allToAll(bytes)),
    broadcast: (bytes, root) => wrap(() => inner.broadcast(bytes, root)),
  };
}
