import { describe, expect, test } from "vitest";
import { chooseGpus, NVIDIA, numberGpus } from "../../../server-runner/devices/choose.ts";
import { checkGpus, GPU_FLAGS } from "../../../server-runner/devices/claim.ts";
import type { VulkanDevice } from "../../../server-runner/devices/vulkan-devices.ts";

function device(uuid: string, bus?: string, more: Partial<VulkanDevice> = {}): VulkanDevice {
  const pci = bus && `0000:${bus}:00.0`;
  return { name: "H100", kind: "discrete", vendor: NVIDIA, uuid, pci, totalBytes: 8, freeBytes: 8, ...more };
}

const INTEGRATED = device("GPU-1111", "00", { name: "UHD", kind: "integrated", vendor: 0x8086 });
const GPUS = numberGpus([
  INTEGRATED,
  device("GPU-aa02", "c1"),
  device("GPU-0000", undefined, { name: "llvmpipe", kind: "software" }),
  device("GPU-ff00", "0a"),
  device("GPU-aa01", "3b"),
]);

const chosen = (setting?: string, devices?: string) =>
  chooseGpus(GPUS, setting, devices?.split(",")).map(({ index }) => index);

describe("numbering", () => {
  test("is in PCI order, with an integrated GPU last and no software adapter", () => {
    expect(GPUS.map(({ uuid }) => uuid)).toEqual(["GPU-ff00", "GPU-aa01", "GPU-aa02", "GPU-1111"]);
  });

  test("keeps nvidia-smi's indices beside another maker's GPU", () => {
    const gpus = numberGpus([device("GPU-a", "01", { vendor: 0x1002 }), device("GPU-b", "02")]);
    expect(gpus.map(({ uuid }) => uuid)).toEqual(["GPU-b", "GPU-a"]);
  });

  test("counts a GPU once though two drivers list it", () => {
    expect(numberGpus([device("GPU-a", "01"), device("GPU-b", "01"), device("GPU-c", "02")])).toHaveLength(2);
    expect(numberGpus([device("GPU-a"), device("GPU-a"), device("GPU-c")])).toHaveLength(2);
  });
});

test.for<[string | undefined, string | undefined, number[]]>([
  [undefined, undefined, [0, 1, 2]],
  ["2, 0", undefined, [2, 0]],
  ["GPU-AA02,GPU-f", undefined, [2, 0]],
  ["0,2,-1,1", undefined, [0, 2]],
  ["1,3", undefined, [1]],
  ["", undefined, []],
  ["-1", undefined, []],
  [undefined, "2,1", [2, 1]],
  [undefined, "3", [3]],
  [undefined, "GPU-aa01", [1]],
  ["2,0", "1", [0]],
])("CUDA_VISIBLE_DEVICES=%s with --devices %s gives %j", ([setting, devices, indices]) => {
  expect(chosen(setting, devices)).toEqual(indices);
});

test.for<[string | undefined, string | undefined, RegExp]>([
  ["7", undefined, /CUDA_VISIBLE_DEVICES=7 names no GPU/],
  ["GPU-aa", undefined, /names no GPU/],
  ["1,GPU-aa01", undefined, /GPU 1 twice/],
  ["MIG-aa01", undefined, /MIG instance.*whole GPU/],
  [undefined, "4", /--devices 4 .* has 4 GPUs/],
  [undefined, "first", /--devices first/],
  ["2,0", "2", /CUDA_VISIBLE_DEVICES=2,0 leaves 2 GPUs/],
  ["2,0", "GPU-aa01", /leaves 2 GPUs/],
  ["", "0", /leaves 0 GPUs/],
])("CUDA_VISIBLE_DEVICES=%s with --devices %s is refused", ([setting, devices, message]) => {
  expect(() => chosen(setting, devices)).toThrow(message);
});

test("an integrated GPU is used where it is the only one, and no GPU at all means software", () => {
  expect(chooseGpus(numberGpus([INTEGRATED]))).toHaveLength(1);
  expect(chooseGpus([], "0")).toEqual([]);
});

test.for([["0, 2"], [[0, 2]], [["0", "2"]]])("devices may be given as %j", ([devices]) => {
  expect(GPU_FLAGS.parse({ devices }).devices).toEqual(["0", "2"]);
});

describe("comparing the ranks' GPUs", () => {
  const gpu = (host: string, uuid: string) => ({ host, uuid, name: "H100", index: 0, software: false });
  const software = (host: string) => ({ host, name: "llvmpipe", index: 0, software: true });
  const SHARED = [gpu("a", "GPU-1"), gpu("a", "GPU-2"), gpu("a", "GPU-1")];

  test("goes by host and UUID, not by the index that Slurm makes 0 for all", () => {
    expect(checkGpus([gpu("a", "GPU-1"), gpu("a", "GPU-2"), gpu("b", "GPU-1")], {})).toEqual([]);
  });

  test("refuses a shared GPU, unless it is allowed", () => {
    expect(() => checkGpus(SHARED, {})).toThrow(/Ranks 0, 2 share GPU 0 of a \(GPU-1\).*--oversubscribe/);
    expect(checkGpus(SHARED, { oversubscribe: true })).toEqual([expect.stringMatching(/^Ranks 0, 2 share/)]);
  });

  test("notes a software adapter that is shared, or that holds GPUs back", () => {
    expect(checkGpus([software("a")], {})).toEqual([]);
    expect(checkGpus([software("a"), software("a")], {})).toEqual([expect.stringMatching(/2 ranks share a software/)]);
    expect(checkGpus([gpu("a", "GPU-1"), software("b")], {})).toEqual([expect.stringMatching(/^b has only a soft/)]);
  });
});
