// A run's `profile` option, like `torch.profiler`: it times each dispatch of a few training steps, without changing
// their results. Every rank times the same steps, and rank 0 writes them all into one trace.

import type { Device } from "../gpu/device.ts";
import { joinPath, type Store } from "../io/store.ts";
import type { TrainEvent } from "../runs/events.ts";
import { timeDispatches } from "./dispatch-times.ts";
import { type Span, spanOf } from "./kernel-times.ts";
import { measureRoofline, type RooflinePeaks } from "./roofline.ts";
import { markdownOf, profileTable } from "./tables.ts";
import { clockOf } from "./timer.ts";
import { type RankProfile, traceText } from "./trace.ts";

const TRACE_FILE = "profile.json";
/** The first steps are slow: they allocate buffers, and the GPU's clock is still ramping up. */
const [WARMUP_STEPS, TIMED_STEPS] = [2, 3];
const ROOFLINE_MS = 300;

export class RunProfiler {
  readonly #steps: RankProfile["steps"][number][] = [];
  readonly #spans: Span[] = [];
  #stepsSeen = 0;
  #reported = false;

  private constructor(
    private readonly device: Device,
    private readonly ceilings: RooflinePeaks,
    private readonly store: Store,
    private readonly folder: string,
  ) {}

  /** Call it before any weight is loaded, while there is memory free for measuring the roofline. */
  static async open(device: Device, store: Store, folder: string, signal?: AbortSignal): Promise<RunProfiler> {
    const ceilings = await device.ranks.together(() => measureRoofline(device, { ms: ROOFLINE_MS, signal }));
    return new RunProfiler(device, ceilings, store, folder);
  }

  /**
   * Runs a step's `work`, and times it once the warm-up is over. A run's last step is timed even during the warm-up.
   */
  async step<T>(step: number, isLast: boolean, work: () => Promise<T>): Promise<T> {
    if (this.#reported || (this.#stepsSeen++ < WARMUP_STEPS && !isLast)) return work();
    await this.device.finish();
    const start = performance.now();
    const result = await timeDispatches(this.device, work, (...timed) => this.#spans.push(spanOf(...timed)));
    this.#steps.push({ step, start, ms: performance.now() - start });
    return result;
  }

  /** Reports once: when enough steps are timed, or with what there is when the run `ends`. */
  async *report(step: number, ends = false): AsyncGenerator<TrainEvent> {
    if (this.#reported || this.#steps.length < (ends ? 1 : TIMED_STEPS)) return;
    this.#reported = true;
    const { device, ceilings, store } = this;
    const { name: adapter, capabilities, ranks } = device;
    const own = { adapter, software: capabilities.software, clock: clockOf(device), ceilings };
    const all = await ranks.gather<RankProfile>({ ...own, steps: this.#steps, spans: this.#spans.splice(0) });
    const path = joinPath(this.folder, TRACE_FILE);
    await ranks.lead(() => store.write(path, traceText(all)));
    yield { type: "profile", step, table: markdownOf(profileTable(all)), path };
  }
}
