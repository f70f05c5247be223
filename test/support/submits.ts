import { segmentsOf } from "../../src/gpu/distributed/segments.ts";
import type { Program } from "../../src/gpu/program.ts";
import { inSubmits, type Slice } from "../../src/gpu/submits.ts";

/** What each submit would hold, with the inputs that the program now has. */
export function submitsOf({ plan, device }: Program): Slice[][] {
  return segmentsOf(plan).flatMap(({ first, end }) => inSubmits(plan.dispatches, first, end, device.peakFlops));
}
