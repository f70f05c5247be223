// `runner gpus`: the adapters of this machine, and how to install what is missing.

import { GpuError } from "../src/internal.ts";
import { listAdapters } from "./adapters.ts";
import { byteSize } from "./figures.ts";
import { print } from "./terminal.ts";

export async function gpusCommand(): Promise<void> {
  const { adapters, missing } = await listAdapters();
  if (adapters.length === 0) throw new GpuError(["There is no WebGPU adapter.", ...missing].join("\n"));
  for (const { name, kind, selector, features, largestBinding } of adapters) {
    const useful = features.filter((feature) => /^(shader-f16|subgroups)$|subgroup-matrix$/.test(feature));
    print(name);
    print(`  Kind             ${kind === "gpu" ? "graphics card" : "software, on the CPU"}`);
    print(`  Features         ${useful.join(", ") || "no f16 and no subgroups"}`);
    print(`  Largest binding  ${byteSize(largestBinding)}`);
    if (selector) print(`  Chosen with      SHADERGRAD_ADAPTER=${selector}`);
  }
  if (missing.length > 0) print(`\n${missing.join("\n")}`);
}
