// `runner bench`: measures the adapter with the same suite as the playground, and prints a table to paste.

import { z } from "zod";
import { GpuError } from "../../src/errors.ts";
import { type BenchReport, benchOn, benchTable, markdownOf } from "../../src/profiling/index.ts";
import { optionsOf, TYPES } from "../../src/runs/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { print, showStatus, statusWidth, tell } from "./terminal.ts";

export const BENCH_FLAGS = z.object({
  json: optionsOf("Options")(TYPES.flag, false, "Prints one JSON object in place of the Markdown table"),
});

export async function benchCommand({ json }: Partial<z.output<typeof BENCH_FLAGS>>): Promise<void> {
  let report: BenchReport | undefined;
  try {
    for await (report of benchOn(nodeHost(), stopSignal())) {
      if (report.running) (statusWidth() > 0 ? showStatus : tell)(`Measuring ${report.running}...`);
    }
  } finally {
    // What was measured before a stop or a lost device is still worth having.
    showStatus("");
    if (report?.ceilings) print(json ? JSON.stringify(report) : markdownOf(benchTable(report)));
  }
  const failed = report?.results.filter(({ status }) => status === "failed").length;
  if (failed) throw new GpuError(`${failed} of the tests failed. The report says why.`);
}
