// Chrome and Dawn compile WGSL with Tint, and Firefox with naga, which refuses some things that Tint takes. Here
// models and operations are traced but not run, and every shader that they could need goes through both.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { findManifests, projectLavapipe, withEnvironment } from "../../server-runner/devices/vulkan.ts";
import { BASELINE } from "../../src/gpu/device.ts";
import { assemble, tuningOf } from "../../src/gpu/kernel.ts";
import { freshDevice } from "../support/devices.ts";
import { everyLaunch } from "../support/every-kernel.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runPython } from "./python.ts";

test("Tint and naga take every variant that needs no optional feature", async () => {
  const kernels = new Map<string, string>();
  // Norms have one form for a GPU, and one for a CPU.
  const [device, software] = [await freshDevice({ kernels: "gpu" }), await freshDevice({ kernels: "cpu" })];
  for (const { kernel, shader, epilogue } of [...(await everyLaunch(device)), ...(await everyLaunch(software))]) {
    // The second launch of a split product has its kernel's variants, but not its inputs.
    const variants = kernel.name === "matmul sum" ? [] : (tuningOf(kernel)?.variants(BASELINE) ?? []);
    const candidates = variants.map((variant) => kernel.shader(variant));
    for (const each of [shader, ...candidates])
      kernels.set(assemble({ kernel, shader: each, epilogue }).source, kernel.name);
  }

  const code = ["kernels", "speech/kernels"].flatMap((name) => {
    const folder = new URL(`../../src/${name}/`, import.meta.url);
    const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
    return files.map((file) => readFileSync(new URL(file, folder), "utf8"));
  });
  const named = [...code.join("").matchAll(/\bname: "([^"]+)"/g)].map(([, name]) => name);
  expect(named.length).toBeGreaterThan(15);
  expect(named.filter((name) => ![...kernels.values()].includes(name))).toEqual([]);

  for (const [code, name] of kernels) await device.guard(`in "${name}"`, (raw) => raw.createShaderModule({ code }));
  const path = join(temporaryFolder(), "shaders.json");
  writeFileSync(path, JSON.stringify(["fn f() -> u32 { return 1.5; }", ...kernels.keys()]));
  const compile = (): string => runPython(new URL("naga_oracle.py", import.meta.url), [path]);
  // wgpu compiles only on a device, and this machine may have no other.
  vi.stubEnv(
    "LD_LIBRARY_PATH",
    [process.env.LD_LIBRARY_PATH, join(projectLavapipe(), "lib")].filter(Boolean).join(":"),
  );
  const [lavapipe] = findManifests("lavapipe");
  const driver = lavapipe ? { VK_DRIVER_FILES: lavapipe, VK_ICD_FILENAMES: lavapipe } : {};
  const [control, ...errors] = JSON.parse(withEnvironment(driver, compile));
  expect(control).toEqual(expect.any(String));
  console.log(`${errors.length} shaders`);
  expect([...kernels.values()].flatMap((name, index) => (errors[index] ? [`${name}: ${errors[index]}`] : []))).toEqual(
    [],
  );
});
