// The launcher's failure detector. From the ranks' heartbeats and exit codes it decides when a job has failed, and which
// rank caused that.

import { constants } from "node:os";
import { type Activity, isClean, nameOfRank, type Report, stallMessage, ticksIn } from "./job.ts";

export interface Ending {
  code: number;
  /** Why the job broke. Absent if the ranks ended together, since they have then said why themselves. */
  message?: string;
}

/** After one rank has exited, how long the others get to exit too: if they are waiting for it, and if they are busy. */
const [GRACE_TICKS, BUSY_GRACE_TICKS] = [ticksIn(5), ticksIn(15)];
/** Watchdogs name a stalled rank. The checks here are for what they cannot see, so they come this much later. */
const MARGIN_TICKS = ticksIn(30);

interface Rank {
  host?: string;
  activity?: Activity;
  /** The tick of its latest heartbeat. */
  heardAt: number;
  stranded?: boolean;
  code?: number;
}

export class FailureDetector {
  /** Set once the job must be ended. */
  verdict: Ending | undefined;
  readonly #ranks: Rank[];
  /** The ranks that exited by themselves, and not for having lost another. Earliest first. */
  readonly #leavers: number[] = [];
  #now = 0;
  #workedAt = 0;
  #missedTicks = 0;

  constructor(
    count: number,
    private readonly stallTimeout: number,
    host?: string,
  ) {
    this.#ranks = Array.from({ length: count }, () => ({ host, heardAt: 0 }));
  }

  hear(report: Report): void {
    const rank = this.#ranks[report.rank];
    if (!rank || this.verdict || report.type === "message") return;
    if (report.type === "heartbeat") {
      Object.assign(rank, { host: report.host, activity: report.activity, heardAt: this.#now });
      if (report.activity === "working") this.#workedAt = this.#now;
    } else if (report.type === "stalled") {
      this.#fail(stallMessage(report.rank, report.host, this.stallTimeout));
    } else if (report.type === "stranded") {
      rank.stranded = true;
    } else if (report.type === "ended" && report.code > 128 && report.code !== rank.code && !rank.stranded) {
      const signal = Object.entries(constants.signals).find(([, number]) => number === report.code - 128)?.[0];
      this.#fail(`${this.#name(report.rank)} was killed by ${signal ?? `signal ${report.code - 128}`}.`);
    } else if (rank.code === undefined) {
      rank.code = report.code;
      if (!rank.stranded) this.#leavers.push(report.rank);
    }
  }

  tick(): void {
    this.#now++;
    const staying = this.#ranks.filter(({ code }) => code === undefined);
    const failed = this.#ranks.some(({ code }) => code !== undefined && !isClean(code));
    const awaited = this.#leavers.length > 0 && staying.some(({ activity }) => activity === "waiting");
    this.#missedTicks = staying.length > 0 && (failed || awaited) ? this.#missedTicks + 1 : 0;
    if (this.#missedTicks > (awaited ? GRACE_TICKS : BUSY_GRACE_TICKS)) this.verdict ??= this.#blameLeaver();

    const limit = ticksIn(this.stallTimeout) + MARGIN_TICKS;
    const silent = staying.find(({ heardAt }) => this.#now - heardAt > limit);
    if (silent) {
      this.#fail(`${this.#name(this.#ranks.indexOf(silent))} does not answer. Check its host and the network.`);
    } else if (this.#now - this.#workedAt > limit + GRACE_TICKS) {
      this.#fail("The ranks have stalled, all waiting for each other. Check the network between them.");
    }
  }

  allHaveJoined(): boolean {
    return this.#ranks.every(({ activity }) => activity);
  }

  /** Once every process is gone. Undefined if the ranks' reports do not explain that. */
  ending(): Ending | undefined {
    if (this.verdict) return this.verdict;
    const codes = this.#ranks.map(({ code }) => code);
    if (this.#leavers.length === codes.length) {
      // A rank that stopped because another was asked to may not know by which signal.
      const alike = codes.every((code) => code === codes[0]) || codes.every((code) => isClean(code ?? 1));
      if (alike) return { code: codes.find((code) => code !== 0) ?? 0 };
    }
    return this.#leavers.length > 0 || this.#ranks.some(({ stranded }) => stranded) ? this.#blameLeaver() : undefined;
  }

  #blameLeaver(): Ending {
    const rank = this.#leavers.find((rank) => !isClean(this.#ranks[rank].code ?? 0)) ?? this.#leavers.at(0);
    if (rank === undefined) return { code: 1, message: "The ranks lost their connection to each other." };
    const { code } = this.#ranks[rank];
    return {
      code: code === 2 ? 2 : 1,
      message: `${this.#name(rank)} ended before the others, with exit code ${code}.`,
    };
  }

  #name(rank: number): string {
    return nameOfRank(rank, this.#ranks[rank].host);
  }

  #fail(message: string): void {
    this.verdict ??= { code: 1, message };
  }
}
