// Times each dispatch of a program. While profiling, a program hands its dispatches to a timer, which submits each by
// itself. They still run once and in order, so results do not change.

import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Dispatch } from "../gpu/plan.ts";
import { timers } from "../gpu/program.ts";
import { type Interval, timePasses } from "./timer.ts";

/** A query set holds at most 4,096 timestamps. */
const MAX_TIMED_PASSES = 2048;

/**
 * Calls `onDispatch` with the time of each dispatch that `work` runs, while that run's inputs are still in place.
 * Nothing else may use the device meanwhile, and `work` must await each program before it starts the next.
 */
export async function timeDispatches<T>(
  device: Device,
  work: () => Promise<T>,
  onDispatch: (dispatch: Dispatch, interval: Interval) => void,
): Promise<T> {
  timers.set(device, async (dispatches, encode) => {
    for (let first = 0; first < dispatches.length; first += MAX_TIMED_PASSES) {
      const batch = dispatches.slice(first, first + MAX_TIMED_PASSES);
      const intervals = await timePasses(device, batch, encode);
      for (const [index, dispatch] of batch.entries()) onDispatch(dispatch, intervals[index]);
    }
  });
  try {
    return await work();
  } finally {
    timers.delete(device);
  }
}

/** A kernel's name with its boolean settings that are on, as in "matmul (transposeB)". */
export function fullName({ name, settings = {} }: Kernel): string {
  const on = Object.keys(settings).filter((key) => settings[key] === true);
  return on.length > 0 ? `${name} (${on.join(", ")})` : name;
}
