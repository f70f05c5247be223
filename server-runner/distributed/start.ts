// Starts copies of this program as the ranks of one job, and sees to it that they all end.
//
// In the launcher, this file spawns the ranks, itself or through mpirun.ts. relay.ts separates their reports (job.ts)
// from their output, and failure-detector.ts decides from those when the job has failed.
// In a rank, join.ts connects to the others, and gives the collectives (all-reduce and the rest): over sockets on one
// machine (local.ts, mesh.ts), or over MPI (mpi.ts, with mpi-install.ts and mpi-library.ts to find and load it).
// Beside each rank runs watchdog.ts, which kills it when its heartbeat (heartbeat.ts, progress.ts) shows a stall.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { statSync } from "node:fs";
import { constants, hostname } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../src/errors.ts";
import { print, tell } from "../cli/terminal.ts";
import { isAlive } from "../host/pid-file.ts";
import { type Ending, FailureDetector } from "./failure-detector.ts";
import { DEFAULT_STALL_TIMEOUT, type RankSettings } from "./flags.ts";
import { JOB_VARIABLE, type Job, RELAYED_STOP, type Report, type StopSignal, TICK_MS } from "./job.ts";
import { makePlace } from "./mesh.ts";
import { findMpi, HOW_TO_INSTALL_MPI, type Installation, librariesOf } from "./mpi-install.ts";
import { mpirunCommand } from "./mpirun.ts";
import { relay } from "./relay.ts";

export interface StartOptions extends RankSettings {
  count: number;
  /** Each rank's arguments. To mpirun, a lone ":" would start another program. */
  args: string[];
  /** Variables to add to the ranks' environment. */
  env?: NodeJS.ProcessEnv;
  /** What each rank runs. Default: the program of this process. */
  script?: string;
  onReport?(report: Report): void;
}

export interface StartedRanks {
  /** The ranks, or under MPICH the first, act as if they had got this signal. It is safe at any moment, and sets no deadline. */
  stop(signal?: StopSignal): void;
  /** Ends all ranks at once. Unless the job had broken already, its code is then 137. */
  kill(): void;
  /** Resolves once every process on this machine is gone, and never rejects. */
  readonly ended: Promise<Ending>;
}

/** When a job is killed, mpirun gets this long to end by itself, and as long again after SIGTERM. */
const MPIRUN_PATIENCE_MS = 4000;
/** A killed rank gets this long to free its memory. One that is stuck in a driver may never do so. */
const EXIT_PATIENCE_MS = 30_000;

export function startRanks(options: StartOptions): StartedRanks {
  const { count, args, hostfile, script = process.argv[1], stallTimeout = DEFAULT_STALL_TIMEOUT } = options;
  const mpi = chooseMpi(options);
  const command = [process.execPath, ...process.execArgv, script, ...args];
  const envOf = (more: Partial<Job>): NodeJS.ProcessEnv => {
    const job: Job = { size: count, stallTimeout, ...more };
    return { ...options.env, [JOB_VARIABLE]: JSON.stringify(job) };
  };

  const sockets = mpi ? undefined : makePlace();
  const children: ChildProcessWithoutNullStreams[] = [];
  if (mpi) {
    const env = envOf({ libraries: librariesOf(mpi.family, mpi) });
    const launch = mpirunCommand(mpi, { count, hostfile: hostfile && resolve(hostfile), command, env });
    children.push(spawnApart(launch.command, launch.env));
  }
  for (let rank = 0; sockets && rank < count; rank++) {
    children.push(spawnApart(command, { ...process.env, ...envOf({ local: { rank, place: sockets.place } }) }));
  }

  const detector = new FailureDetector(count, stallTimeout, hostfile ? undefined : hostname());
  const localPids = new Set<number>();
  let killing = false;
  let stopToRelay = false;
  function kill(): void {
    if (killing) return;
    killing = true;
    detector.verdict ??= { code: 128 + constants.signals.SIGKILL };
    for (const child of children) {
      child.stdin.end(); // Each watchdog now kills its rank, wherever that is.
      if (!mpi) child.kill("SIGKILL");
      setTimeout(() => child.kill("SIGTERM"), MPIRUN_PATIENCE_MS).unref();
      setTimeout(() => child.kill("SIGKILL"), 2 * MPIRUN_PATIENCE_MS).unref();
    }
  }
  function hear(report: Report): void {
    options.onReport?.(report);
    if (report.type === "heartbeat" && report.host === hostname()) localPids.add(report.pid);
    detector.hear(report);
    if (detector.verdict) kill();
  }
  const clock = setInterval(() => {
    detector.tick();
    if (detector.verdict) kill();
    // The signal would kill a rank that does not listen for it yet.
    else if (stopToRelay && detector.allHaveJoined()) stopToRelay = !children[0].kill(RELAYED_STOP);
  }, TICK_MS);

  // Once a job is being killed, its remaining output is only errors about that.
  const isNews = (line: string): boolean => !killing && !/^\w+: Forwarding signal \d+ to job$/.test(line);
  const codes = children.map(async (child, rank) => {
    relay(child.stderr, (line) => isNews(line) && tell(line), hear);
    relay(child.stdout, (line) => isNews(line) && print(line), hear);
    const code = await endOf(child);
    if (!mpi) hear({ type: "ended", rank, code });
    return code;
  });
  const ended = Promise.all(codes).then(async ([code]) => {
    clearInterval(clock);
    if (mpi) await waitForExit([...localPids]);
    sockets?.remove();
    return detector.ending() ?? { code: 1, message: `mpirun ended before the ranks did, with exit code ${code}.` };
  });
  const stop = (signal: StopSignal = "SIGTERM"): void => {
    for (const child of children) child.stdin.write(`${signal}\n`);
    stopToRelay = mpi?.family === "Open MPI";
  };
  return { stop, kill, ended };
}

/** mpirun may exit while a rank that it killed still holds its GPU, which a restart would need. */
async function waitForExit(pids: readonly number[]): Promise<void> {
  const deadline = performance.now() + EXIT_PATIENCE_MS;
  while (pids.some((pid) => isAlive(pid)) && performance.now() < deadline) await sleep(20);
}

/** The MPI to use, or undefined for the local transport. It throws if the settings cannot work. */
export function chooseMpi({ transport = "auto", hostfile }: RankSettings): Installation | undefined {
  if (hostfile && transport === "local") {
    throw new InputError("The local transport stays on one machine. Leave out --hostfile, or use --transport mpi.");
  }
  if (hostfile && !statSync(hostfile, { throwIfNoEntry: false })?.isFile()) {
    throw new InputError(
      `--hostfile ${hostfile} is not a file. It should list one host a line, as in "node1 slots=8".`,
    );
  }
  const needed = transport === "mpi" || Boolean(hostfile);
  // Open MPI refuses to start a job from inside one, as under `mpirun -n 1`.
  if (transport === "local" || (!needed && process.env.OMPI_COMM_WORLD_SIZE)) return undefined;
  const mpi = findMpi();
  if (mpi || !needed) return mpi;
  const flag = hostfile ? "--hostfile" : "--transport mpi";
  throw new InputError(`${flag} needs MPI, and none was found. ${HOW_TO_INSTALL_MPI}`);
}

/** In a session of its own, where the terminal's Ctrl-C and hang-up do not reach. */
function spawnApart([program, ...args]: string[], env: NodeJS.ProcessEnv): ChildProcessWithoutNullStreams {
  const child = spawn(program, args, { env, detached: true, windowsHide: true });
  child.stdin.on("error", () => {}); // It has ended, which is reported in its own way.
  child.on("error", (error) => child.stderr.emit("data", `Error: ${error.message}\n`));
  return child;
}

/** The exit code, once all output has come. A process that the child left behind may hold its pipes, but not for long. */
function endOf(child: ChildProcessWithoutNullStreams): Promise<number> {
  child.on("exit", () => {
    setTimeout(() => setImmediate(() => [child.stdout.destroy(), child.stderr.destroy()]), 2000).unref();
  });
  return new Promise((resolve) => {
    child.on("close", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : (code ?? 1)));
  });
}
