import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, inject, test, vi } from "vitest";
import { findManifests } from "../../server-runner/devices/vulkan.ts";
import { runInChild } from "../support/child-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const { adapters } = inject("survey");
const UNSET = { SHADERGRAD_ADAPTER: undefined, VK_DRIVER_FILES: undefined, VK_ICD_FILENAMES: undefined };

const OPEN_A_DEVICE = `
  import { adapterName } from "./server-runner/devices/adapters.ts";
  import { startDawn } from "./server-runner/devices/dawn.ts";
  try {
    const adapter = await (await startDawn()).requestAdapter();
    const device = await adapter.requestDevice();
    device.createBuffer({ size: 4, usage: GPUBufferUsage.STORAGE });
    device.destroy();
    console.log(adapterName(adapter.info));
  } catch (error) {
    console.log(String(error));
  }`;

/** The adapter's name or the error, from a process that must end by itself and print nothing else. */
function startWith(env: Record<string, string>): string {
  const { status, stdout, stderr } = runInChild(OPEN_A_DEVICE, { env: { ...UNSET, ...env } });
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  return stdout.trim();
}

test("with no setting it takes a GPU, or else the fastest software adapter", () => {
  const best = adapters.filter(({ kind }, index) => kind === "gpu" || index === 0);
  expect(best.map(({ name }) => name)).toContain(startWith({}));
});

test.for(adapters.filter(({ selector }) => selector))("SHADERGRAD_ADAPTER=$selector forces it", ({ selector }) => {
  const name = startWith({ SHADERGRAD_ADAPTER: String(selector), VK_DRIVER_FILES: "absent.json" });
  expect(name).toMatch(selector === "lavapipe" ? /^llvmpipe/ : /^swiftshader/);
});

test("a misspelt SHADERGRAD_ADAPTER is refused", () => {
  expect(startWith({ SHADERGRAD_ADAPTER: "lava" })).toMatch(/^InputError: .*"lava".*lavapipe or swiftshader/);
});

test("SHADERGRAD_KERNELS=gpu gives any adapter a GPU's kernels, and another value is refused", () => {
  const source = `import { openDevice } from "./server-runner/library.ts";
    await openDevice().then((device) => [console.log(device.capabilities.kernels), device.destroy()], (error) => console.log(error.message));`;
  const kernelsWith = (value?: string) => runInChild(source, { env: { SHADERGRAD_KERNELS: value } }).stdout.trim();
  const usual = adapters[0].kind === "gpu" ? "gpu" : "cpu";
  expect([undefined, "GPU", "cuda"].map(kernelsWith)).toEqual([
    usual,
    "gpu",
    'SHADERGRAD_KERNELS is "cuda". Set it to gpu, or unset it.',
  ]);
});

describe.runIf(process.platform === "linux")("Vulkan drivers", () => {
  const [swiftshader] = findManifests("swiftshader");

  describe.for(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"])("%s", (variable) => {
    test.skipIf(!swiftshader && !process.env.CI)("is obeyed though a faster adapter exists", () => {
      expect(startWith({ [variable]: swiftshader })).toMatch(/^swiftshader/);
    });

    test("is an error, not a silent fallback, when it leads nowhere", () => {
      const absent = join(temporaryFolder(), "absent.json");
      expect(startWith({ [variable]: absent })).toContain(`GpuError: ${variable}=${absent} gives no adapter`);
    });
  });

  test.skipIf(adapters[0].selector !== "lavapipe")("with no GPU, the system's drivers stay out of the process", () => {
    // They would bring the system's libxcb, with which a newer lavapipe does not load. SwiftShader plays one of them.
    const data = temporaryFolder();
    mkdirSync(join(data, "vulkan/icd.d"), { recursive: true });
    const ICD = { api_version: "1.3.0", library_path: join(dirname(swiftshader), "libvk_swiftshader.so") };
    writeFileSync(join(data, "vulkan/icd.d/system.json"), JSON.stringify({ file_format_version: "1.0.0", ICD }));
    const source = `${OPEN_A_DEVICE}
      console.log((await import("node:fs")).readFileSync("/proc/self/maps", "utf8").includes("libvk_swiftshader"));`;
    expect(runInChild(source, { env: { ...UNSET, XDG_DATA_DIRS: data } }).stdout).toMatch(/^llvmpipe.*\nfalse\n$/);
  });

  test.skipIf(!swiftshader || adapters[0].kind === "gpu")(
    "one that does not load is named, with the cause",
    async ({ onTestFinished }) => {
      const manifest = join(temporaryFolder(), "lvp_icd.json");
      const ICD = { api_version: "1.3.0", library_path: "/absent/libvulkan_lvp.so" };
      writeFileSync(manifest, JSON.stringify({ file_format_version: "1.0.0", ICD }));
      for (const name of Object.keys(UNSET)) vi.stubEnv(name, undefined);
      vi.resetModules().doMock("../../server-runner/devices/vulkan.ts", async (original) => ({
        ...(await original<object>()),
        findManifests: (name: string) => [name === "lavapipe" ? manifest : swiftshader],
      }));
      onTestFinished(() => void vi.unstubAllEnvs().resetModules().doUnmock("../../server-runner/devices/vulkan.ts"));
      const { driversPassedOver, startDawn } = await import("../../server-runner/devices/dawn.ts");
      const { listAdapters } = await import("../../server-runner/devices/adapters.ts");
      await startDawn();
      const message = expect.stringMatching(
        `^The lavapipe driver of ${manifest} cannot be used: /absent/libvulkan_lvp.so`,
      );
      expect(driversPassedOver()).toEqual([message]);
      expect((await listAdapters()).missing).toContainEqual(message);
    },
  );

  test("child processes do not inherit the driver that was picked", () => {
    const source = `await (await import("./server-runner/devices/dawn.ts")).startDawn();
      console.log(process.env.VK_DRIVER_FILES, process.env.VK_ICD_FILENAMES);`;
    expect(runInChild(source, { env: UNSET }).stdout).toBe("undefined undefined\n");
  });

  test("with no driver at all, the error and the survey say what to install", async ({ onTestFinished }) => {
    for (const name of Object.keys(UNSET)) vi.stubEnv(name, undefined);
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.doMock("webgpu", () => ({ globals: {}, create: () => ({ requestAdapter: async () => null }) }));
    const { startDawn } = await import("../../server-runner/devices/dawn.ts");
    const { listAdapters } = await import("../../server-runner/devices/adapters.ts");

    const advice = /mesa-vulkan-drivers.*Chrome or Chromium/s;
    await expect(startDawn()).rejects.toMatchObject({ name: "GpuError", message: expect.stringMatching(advice) });
    const survey = await listAdapters();
    expect(survey.adapters).toEqual([]);
    expect(survey.missing.join("\n")).toMatch(advice);
  });
});
