import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import type { GpuRequest } from "../../../server-runner/devices/claim.ts";
import { runInChild } from "../../support/child-process.ts";
import { compile, mockServer, skipMockGpus, uuidOf } from "./mocks.ts";

type Variables = Record<string, string | undefined>;

const NO_COMPILER = { PATH: "/nowhere", CC: undefined };

/** What the source prints, or its error, from a process that must end by itself and print nothing else. */
function printedBy(source: string, env: Variables = {}): string {
  const { status, stdout, stderr } = runInChild(`try { ${source} } catch (e) { console.log(String(e)); }`, { env });
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  return stdout.trim();
}

const OPEN = `const device = await (await import("./server-runner/library.ts")).openDevice(); device.destroy();`;

function claim(request: Partial<GpuRequest>, env?: Variables): string {
  const whole = JSON.stringify({ localRank: 0, localSize: 1, ...request });
  const source = `const claimed = await (await import("./server-runner/devices/claim.ts")).claimGpu(${whole});`;
  return printedBy(`${source} ${OPEN} console.log(JSON.stringify(claimed));`, env);
}

describe.skipIf(skipMockGpus)("on mock GPUs", () => {
  const SECOND = { localRank: 1, localSize: 2 };
  const server = (...args: Parameters<typeof mockServer>) => {
    const { folder, devicesMade } = mockServer(...args);
    return { folder, used: () => devicesMade().map(({ gpu }) => gpu) };
  };

  test("a rank gets its GPU and that GPU's free memory, even with DISPLAY set", () => {
    const { used } = server([2, 0, 1]);
    const gpu = JSON.parse(claim({ localRank: 2, localSize: 3 }, { DISPLAY: ":99" }));
    expect(gpu).toEqual({ name: "Mock GPU", uuid: uuidOf(2), index: 2, software: false, freeBytes: 77 * 2 ** 30 });
    expect(used()).toEqual([2]);
  });

  test("a GPU with two drivers counts once, and --devices counts within CUDA_VISIBLE_DEVICES", () => {
    const { used } = server([0, 0, 1, 2]);
    claim(SECOND);
    claim({ devices: ["1"] }, { CUDA_VISIBLE_DEVICES: `0,${uuidOf(2).slice(0, 8)}` });
    expect(used()).toEqual([1, 2]);
  });

  test("a rank that is shown only its own GPU takes it, with no layer", () => {
    const { folder, used } = server([5]);
    claim({ localRank: 5, localSize: 8 }, { CUDA_VISIBLE_DEVICES: "0" });
    expect(used()).toEqual([5]);
    expect(existsSync(join(folder, "cache/shadergrad"))).toBe(false);
  });

  test("an integrated GPU is used only when it is named, and neither needs a compiler", () => {
    const { used } = server([0, 1], [0]);
    claim(SECOND, NO_COMPILER);
    claim({ devices: ["1"] }, NO_COMPILER);
    expect(used()).toEqual([1, 0]);
  });

  test("the library obeys CUDA_VISIBLE_DEVICES, and leaves the environment as it was", () => {
    const { used } = server([0, 1, 2]);
    const source = `const before = JSON.stringify(Object.entries(process.env).sort()); ${OPEN}
      console.log(before === JSON.stringify(Object.entries(process.env).sort()));`;
    expect(printedBy(source, { CUDA_VISIBLE_DEVICES: "2,1", DISPLAY: ":99" })).toBe("true");
    expect(used()).toEqual([2]);
  });

  test("CUDA_VISIBLE_DEVICES=-1 takes a software adapter", () => {
    const { used } = server([0, 1]);
    const drivers = { VK_ICD_FILENAMES: undefined, VK_ADD_DRIVER_FILES: process.env.VK_ICD_FILENAMES };
    expect(JSON.parse(claim({}, { ...drivers, CUDA_VISIBLE_DEVICES: "-1" }))).toMatchObject({ software: true });
    expect(claim({}, { CUDA_VISIBLE_DEVICES: "-1" })).toMatch(/^GpuError.*hides every GPU/s);
    expect(used()).toEqual([]);
  });

  test("a layer that does not load is caught before a device is made", () => {
    const { used } = server([0, 1]);
    // This compiler succeeds and writes nothing.
    expect(claim(SECOND, { CC: "true" })).toMatch(/^GpuError: GPU 1 .*shows 2 devices.*Install a C compiler/s);
    expect(used()).toEqual([]);
  });

  test("the layer is built once, and again elsewhere if the cache is damaged or cannot be written", () => {
    const { folder, used } = server([0, 1]);
    claim(SECOND);
    claim(SECOND, NO_COMPILER);
    const cache = join(folder, "cache/shadergrad");
    writeFileSync(join(cache, readdirSync(cache)[0], "pin-layer.so"), "damaged");
    claim(SECOND, { TMPDIR: folder });
    claim(SECOND, { TMPDIR: folder, XDG_CACHE_HOME: join(folder, "devices.log") });
    expect(used()).toEqual([1, 1, 1, 1]);
    expect(readdirSync(folder).filter((name) => name.includes("pin-layer"))).toEqual([]);
  });

  test("with no compiler Mesa's layer is tried, and refused if it shows the wrong GPU", () => {
    const { used } = server([0, 1]);
    const refusal = claim(SECOND, { ...NO_COMPILER, STAND_IN_MESA: "22" });
    expect(refusal).toContain("there is no C compiler");
    expect(refusal).toContain(`Vulkan shows ${uuidOf(0)}`);
    claim(SECOND, { ...NO_COMPILER, STAND_IN_MESA: "25" });
    expect(used()).toEqual([1]);
  });

  test("the user's own layer still loads", () => {
    const { folder, used } = server([0, 1]);
    const [name, library_path, log] = ["VK_LAYER_USERS_own", join(folder, "own.so"), join(folder, "own.log")];
    compile("users-layer.c", library_path);
    const versions = { api_version: "1.3.0", implementation_version: "1" };
    const functions = { vkGetInstanceProcAddr: "users_lookup" };
    const layer = { name, type: "GLOBAL", library_path, description: name, functions, ...versions };
    writeFileSync(join(folder, "own.json"), JSON.stringify({ file_format_version: "1.0.0", layer }));
    claim(SECOND, { VK_LAYER_PATH: join(folder, "own.json"), VK_INSTANCE_LAYERS: name, USERS_LAYER_LOG: log });
    expect(used()).toEqual([1]);
    expect(readFileSync(log, "utf8")).toMatch(/^free\npinned\npinned\n/); // The list, the check, and Dawn.
  });

  test("instances that live together each keep their GPU, as a device and as a group", () => {
    server([0, 1, 2]);
    const source = `
      const { default: koffi } = await import("koffi");
      const { loadLoader, withEnvironment } = await import("./server-runner/devices/vulkan.ts");
      const { vulkanDevices } = await import("./server-runner/devices/vulkan-devices.ts");
      const { numberGpus } = await import("./server-runner/devices/choose.ts");
      const { pinGpu } = await import("./server-runner/devices/pin.ts");
      const vulkan = await loadLoader();
      const struct = (type, size) => Buffer.from(new ArrayBuffer(size)).fill(Buffer.from(Uint32Array.of(type).buffer), 0, 4);
      const [application, info] = [struct(0, 48), struct(1, 64)];
      application.writeUInt32LE(0x401000, 44);
      info.writeBigUInt64LE(koffi.address(application), 24);

      const shown = await vulkanDevices();
      const instances = [];
      for (const claimed of numberGpus(shown)) {
        const { environment } = await pinGpu(claimed, shown);
        const instance = new BigUint64Array(1);
        withEnvironment(environment, () => vulkan.func("int vkCreateInstance(void *, void *, void *)")(info, null, instance));
        instances.push(instance[0]);
      }
      vulkan.func("void vkDestroyInstance(uint64_t, void *)")(instances.splice(1, 1)[0], null);
      for (const instance of instances) {
        const [count, group, properties, id] = [Uint32Array.of(1), struct(1000070000, 288), struct(1000059001, 840), struct(1000071004, 64)];
        const result = vulkan.func("int vkEnumeratePhysicalDeviceGroups(uint64_t, void *, void *)")(instance, count, group);
        properties.writeBigUInt64LE(koffi.address(id), 8);
        vulkan.func("void vkGetPhysicalDeviceProperties2(uint64_t, void *)")(group.readBigUInt64LE(24), properties);
        console.log(result, count[0], group.readUInt32LE(16), "GPU", 0xaf - id[16]);
      }
      void application;`;
    expect(printedBy(source, { XDG_RUNTIME_DIR: "/tmp", FORCE_COLOR: undefined })).toBe("0 1 1 GPU 0\n0 1 1 GPU 2");
  });
});
