// The process that runs on a driver. It prints the adapter's capabilities, and compiles each module that it is given on
// standard input. The compiler writes straight to the same output, so a line of ours ends each module's part.

import { writeSync } from "node:fs";
import { text } from "node:stream/consumers";
import koffi from "koffi";
import { create, globals } from "webgpu";
import { trustKernels } from "../../server-runner/devices/dawn.ts";
import { openDevice } from "../../server-runner/library.ts";
import type { Module } from "../../src/gpu/kernel.ts";
import { pipelineFor } from "../../src/gpu/pipelines.ts";
import { RESULT } from "./compile.ts";

const flush: (all: null) => number = koffi.load(null).func("int fflush(void *)");

function report(result: unknown): void {
  flush(null);
  writeSync(1, `\n${RESULT}${JSON.stringify(result)}\n`);
}

/** Dawn's own defaults, with the features that Chrome keeps behind flags. */
function browserGpu(): GPU {
  Object.assign(globalThis, globals);
  return create(["enable-dawn-features=allow_unsafe_apis,vulkan_enable_f16_on_nvidia"]);
}

trustKernels();
const device = await openDevice(process.argv[2] === "browser" ? { gpu: browserGpu() } : {});
report(device.capabilities);
const modules: Module[] = JSON.parse(await text(process.stdin));
for (const module of modules) {
  const problem = await pipelineFor(device, "bench", module).then(
    () => "",
    (error: Error) => error.message,
  );
  report(problem);
}
process.exit();
