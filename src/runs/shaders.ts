// Compiles a run's shaders ahead of its first step. The GPU's shader cache keeps them until the run asks for them.

import type { Device } from "../gpu/device.ts";
import { assemble, type Module } from "../gpu/kernel.ts";
import { pipelineFor } from "../gpu/pipelines.ts";
import type { Program } from "../gpu/program.ts";
import type { Watch } from "../io/progress.ts";

/** The distinct modules, each with its kernel's name. The short ones, which compile quickly, come first. */
function shadersOf(programs: readonly Program[]): [name: string, module: Module][] {
  const shaders = new Map<string, [string, Module]>();
  for (const { launch } of programs.flatMap(({ plan }) => plan.dispatches)) {
    const module = assemble(launch);
    if (!shaders.has(module.source)) shaders.set(module.source, [launch.kernel.name, module]);
  }
  return [...shaders.values()].sort(([, a], [, b]) => a.source.length - b.source.length);
}

/**
 * Reports each shader that it waits for. The driver gets all at once, to compile in parallel if it can, unless
 * `oneByOne` is set: then an abort leaves nothing in its queue. A shader that fails is left to the self-test, which may
 * replace it.
 */
export async function compileShaders(
  device: Device,
  programs: readonly Program[],
  { signal, onProgress, oneByOne }: Watch & { oneByOne?: boolean } = {},
): Promise<void> {
  const shaders = shadersOf(programs);
  const compile = ([name, module]: [string, Module]) => pipelineFor(device, name, module).catch(() => {});
  const started = oneByOne ? [] : shaders.map(compile);
  for (const [done, shader] of shaders.entries()) {
    if (signal?.aborted) return;
    onProgress?.({ what: `Compiling ${shader[0]}, ${done + 1} of ${shaders.length}`, done, total: shaders.length });
    await (started[done] ?? compile(shader));
  }
}
