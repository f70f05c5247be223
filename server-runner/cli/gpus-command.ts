// `runner gpus`: the GPUs and software adapters of this machine, and how to install what is missing.

import { GpuError } from "../../src/errors.ts";
import { type AdapterSummary, listAdapters } from "../devices/adapters.ts";
import { numberGpus, visibleGpus } from "../devices/choose.ts";
import { adviceOnUnseenGpu } from "../devices/pci-devices.ts";
import { vulkanDevices } from "../devices/vulkan-devices.ts";
import { byteSize } from "./figures.ts";
import { print } from "./terminal.ts";

type Facts = Record<string, string | undefined>;

export async function gpusCommand(): Promise<void> {
  const gpus = numberGpus(await vulkanDevices());
  const setting = process.env.CUDA_VISIBLE_DEVICES;
  const visible = visibleGpus(gpus, setting);
  const { adapters, missing } = await listAdapters();
  const unseen = adviceOnUnseenGpu(gpus);
  if (unseen && !missing.includes(unseen)) missing.unshift(unseen);

  for (const gpu of gpus) {
    const adapter = adapters.find(({ driverName }) => driverName === gpu.name);
    const place = visible.indexOf(gpu);
    printEntry(`GPU ${gpu.index}: ${adapter?.name ?? gpu.name}`, {
      Kind: gpu.kind === "integrated" ? "integrated GPU" : "discrete GPU",
      UUID: gpu.uuid,
      "PCI address": gpu.pci,
      Memory: `${byteSize(gpu.totalBytes)}, ${byteSize(gpu.freeBytes)} free`,
      ...(adapter ? abilities(adapter) : { Unusable: "WebGPU does not accept its driver. Update it" }),
      ...(place < 0 ? { "Hidden by": `CUDA_VISIBLE_DEVICES=${setting}` } : { "Chosen with": `--devices ${place}` }),
    });
  }
  if (adapters.length === 0) throw new GpuError(["There is no WebGPU adapter.", ...missing].join("\n"));
  for (const adapter of adapters.filter(({ kind }) => kind === "software" || gpus.length === 0)) {
    printEntry(adapter.name, {
      Kind: adapter.kind === "gpu" ? "GPU" : "software, on the CPU",
      ...abilities(adapter),
      "Chosen with": adapter.selector && `SHADERGRAD_ADAPTER=${adapter.selector}`,
    });
  }
  if (missing.length > 0) print(`\n${missing.join("\n")}`);
}

function abilities({ features, largestBinding }: AdapterSummary): Facts {
  const useful = features.filter((feature) => /^(shader-f16|subgroups)$|subgroup-matrix$/.test(feature));
  return { Features: useful.join(", ") || "no f16 and no subgroups", "Largest binding": byteSize(largestBinding) };
}

function printEntry(title: string, facts: Facts): void {
  print(title);
  for (const [label, value] of Object.entries(facts)) {
    if (value) print(`  ${label.padEnd(17)}${value}`);
  }
}
