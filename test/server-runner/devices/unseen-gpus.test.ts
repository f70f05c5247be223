import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { checkGpuCount, claimGpu } from "../../../server-runner/devices/claim.ts";
import { adviceOnUnseenGpu } from "../../../server-runner/devices/pci-devices.ts";
import type { VulkanDevice } from "../../../server-runner/devices/vulkan-devices.ts";
import { temporaryFolder } from "../../support/temporary-folder.ts";

// The machine is a folder that stands for "/", and a list that stands for Vulkan's.
const machine = vi.hoisted(() => ({ root: "", shown: [] as VulkanDevice[] }));
vi.mock("../../../server-runner/devices/vulkan-devices.ts", () => ({ vulkanDevices: async () => machine.shown }));
vi.mock("../../../server-runner/devices/pci-devices.ts", async (original) => {
  const real = await original<typeof import("../../../server-runner/devices/pci-devices.ts")>();
  return { ...real, adviceOnUnseenGpu: (shown: VulkanDevice[]) => real.adviceOnUnseenGpu(shown, machine.root) };
});

function pretend(files: Record<string, string>, shown: VulkanDevice[] = []): void {
  Object.assign(machine, { root: temporaryFolder(), shown });
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(machine.root, path)), { recursive: true });
    writeFileSync(join(machine.root, path), `${text}\n`);
  }
}

function pci(vendor: string, more: Record<string, string> = {}, address = "0000:3b:00.0"): Record<string, string> {
  const files = Object.entries({ vendor, class: "0x030000", ...more });
  return Object.fromEntries(files.map(([name, text]) => [`sys/bus/pci/devices/${address}/${name}`, text]));
}

beforeEach(() => {
  for (const name of ["SHADERGRAD_ADAPTER", "CUDA_VISIBLE_DEVICES", "VK_DRIVER_FILES", "VK_ICD_FILENAMES"]) {
    vi.stubEnv(name, undefined);
  }
});
afterEach(() => void vi.unstubAllEnvs());

describe.runIf(process.platform === "linux")("a GPU that Vulkan does not show", () => {
  const NVIDIA_FIX = /NVIDIA_DRIVER_CAPABILITIES.*libvulkan1.*nvidia_icd\.json/;

  test.for<[string, Record<string, string>, RegExp]>([
    ["NVIDIA's device file", { "dev/nvidia3": "" }, NVIDIA_FIX],
    ["NVIDIA's kernel module", { "proc/driver/nvidia/gpus/0000:3b:00.0/information": "" }, NVIDIA_FIX],
    ["an NVIDIA GPU with no driver", pci("0x10de", { class: "0x030200" }), NVIDIA_FIX],
    ["an AMD GPU", pci("0x1002", { mem_info_vram_total: `${24 * 2 ** 30}` }), /AMD.*mesa-vulkan-drivers/],
    ["an Intel GPU", pci("0x8086"), /Intel.*mesa-vulkan-drivers/],
  ])("is known by %s", ([, files, advice]) => {
    pretend(files);
    expect(adviceOnUnseenGpu([])).toMatch(advice);
  });

  test.for<[string, Record<string, string>]>([
    ["ASPEED's management chip", { ...pci("0x1a03"), "dev/dri/card0": "" }],
    ["ATI's old management chip", pci("0x1002")],
    ["a virtual display", { ...pci("0x1af4"), "dev/dri/renderD128": "" }],
    ["Intel's integrated GPU", pci("0x8086", {}, "0000:00:02.0")],
    ["AMD's integrated GPU", pci("0x1002", { mem_info_vram_total: `${2 ** 29}` })],
    ["an NVIDIA bridge", pci("0x10de", { class: "0x068000" })],
    ["a GPU lent to a virtual machine", pci("0x10de", { uevent: "DRIVER=vfio-pci" })],
  ])("is not %s", ([, files]) => {
    pretend(files);
    expect(adviceOnUnseenGpu([])).toBeUndefined();
  });

  test("fails a run, with the fix and the way around it", async () => {
    pretend({ "dev/nvidia0": "" });
    const message = /NVIDIA_DRIVER_CAPABILITIES.*CUDA_VISIBLE_DEVICES=-1/s;
    await expect(claimGpu({ localRank: 0, localSize: 1 })).rejects.toThrow(message);
    vi.stubEnv("VK_ICD_FILENAMES", "/icd.d/nvidia_icd.json:/icd.d/lvp_icd.json");
    await expect(checkGpuCount({ localSize: 8 })).rejects.toThrow(/held to the drivers in VK_ICD_FILENAMES/);
    vi.stubEnv("CUDA_VISIBLE_DEVICES", "MIG-1234");
    await expect(checkGpuCount({ localSize: 8 })).rejects.toThrow(/MIG instance/);
  });

  test("is not replaced in silence by an integrated GPU", async () => {
    const integrated = { name: "UHD", vendor: 0x8086, uuid: "GPU-1", totalBytes: 8, freeBytes: 8 };
    pretend({ "dev/nvidia0": "" }, [{ ...integrated, kind: "integrated" }]);
    await expect(checkGpuCount({ localSize: 1 })).rejects.toThrow(/To train on UHD, add --devices 0/);
    await expect(checkGpuCount({ localSize: 1, devices: ["0"] })).resolves.toBeUndefined();
  });

  test.for([
    ["CUDA_VISIBLE_DEVICES", "-1"],
    ["SHADERGRAD_ADAPTER", "lavapipe"],
    ["VK_ICD_FILENAMES", "/icd.d/lvp_icd.x86_64.json"],
  ])("is no obstacle with %s=%s", async ([name, value]) => {
    pretend({ "dev/nvidia0": "" });
    vi.stubEnv(name, value);
    await expect(checkGpuCount({ localSize: 8 })).resolves.toBeUndefined();
  });
});

test.for(["darwin", "win32"])("on %s, several ranks need --oversubscribe", async (platform, { onTestFinished }) => {
  const real = process.platform;
  Object.defineProperty(process, "platform", { value: platform });
  onTestFinished(() => void Object.defineProperty(process, "platform", { value: real }));
  await expect(checkGpuCount({ localSize: 2 })).rejects.toThrow(/one GPU.*--oversubscribe/);
  await expect(checkGpuCount({ localSize: 1, devices: ["1"] })).rejects.toThrow(/Leave out --devices/);
  await expect(checkGpuCount({ localSize: 2, oversubscribe: true })).resolves.toBeUndefined();
  await expect(checkGpuCount({ localSize: 1 })).resolves.toBeUndefined();
});
