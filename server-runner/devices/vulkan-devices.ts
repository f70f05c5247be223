// Asks Vulkan itself for its devices, since WebGPU tells neither a GPU's UUID nor its memory. The offsets are those
// of the structs in vulkan_core.h on a 64-bit, little-endian machine, which is all that Dawn runs on.

import { stderrCapture } from "./native-stderr.ts";
import { type Environment, loadLoader, withEnvironment } from "./vulkan.ts";

export interface VulkanDevice {
  name: string;
  kind: "discrete" | "integrated" | "software";
  /** The maker's PCI id. */
  vendor: number;
  /** As nvidia-smi writes it: "GPU-8932f937-d72c-...". */
  uuid: string;
  /** Such as "0000:1a:00.0". */
  pci?: string;
  totalBytes: number;
  freeBytes: number;
}

/** The type and the size of each struct. */
const STRUCTS = {
  applicationInfo: [0, 48],
  instanceInfo: [1, 64],
  properties: [1000059001, 840],
  id: [1000071004, 64],
  pci: [1000212000, 32],
  memory: [1000059006, 536],
  budget: [1000237000, 272],
};

const VULKAN_1_1 = (1 << 22) | (1 << 12);
const MAX_DEVICES = 256;
const KINDS: Record<number, VulkanDevice["kind"]> = { 1: "integrated", 4: "software" };

/** A driver leaves alone a struct that it does not know, so a field that keeps this byte was not answered. */
const UNANSWERED = 0xff;

/** What Dawn would be shown with these variables set. Empty where there is no Vulkan. */
export async function vulkanDevices(environment: Environment = {}): Promise<VulkanDevice[]> {
  const loader = await loadLoader();
  if (!loader) return [];
  const { default: koffi } = await import("koffi");
  const create = loader.func("int vkCreateInstance(void *, void *, void *)");
  const destroy = loader.func("void vkDestroyInstance(uint64_t, void *)");
  const enumerate = loader.func("int vkEnumeratePhysicalDevices(uint64_t, void *, void *)");
  const getProperties = loader.func("void vkGetPhysicalDeviceProperties2(uint64_t, void *)");
  const getMemory = loader.func("void vkGetPhysicalDeviceMemoryProperties2(uint64_t, void *)");

  // A bare address does not keep its buffer from being collected, so every struct is a view of one that is in use.
  const structs = (...names: (keyof typeof STRUCTS)[]): Buffer[] => {
    const block = new ArrayBuffer(1024 * names.length);
    return names.map((name, place) => {
      const [type, size] = STRUCTS[name];
      const struct = Buffer.from(block, 1024 * place, size);
      struct.writeUInt32LE(type);
      return struct;
    });
  };
  const link = (from: Buffer, to: Buffer, offset = 8) => from.writeBigUInt64LE(koffi.address(to), offset);

  function describe(device: bigint): VulkanDevice | [] {
    const [properties, id, pci, memory, budget] = structs("properties", "id", "pci", "memory", "budget");
    link(properties, id);
    link(id, pci.fill(UNANSWERED, 16));
    link(memory, budget.fill(UNANSWERED, 16));
    getProperties(device, properties);
    if (properties.readUInt32LE(16) < VULKAN_1_1) return []; // Too old to have a UUID, and too old for Dawn.
    getMemory(device, memory);
    return {
      name: properties.toString("utf8", 36, properties.indexOf(0, 36)),
      kind: KINDS[properties.readUInt32LE(32)] ?? "discrete",
      vendor: properties.readUInt32LE(24),
      uuid: id.toString("hex", 16, 32).replace(/^(.{8})(.{4})(.{4})(.{4})/, "GPU-$1-$2-$3-$4-"),
      pci: pciAddress(pci),
      ...largestHeap(memory, budget),
    };
  }

  function list(): VulkanDevice[] {
    const [info, application] = structs("instanceInfo", "applicationInfo");
    application.writeUInt32LE(VULKAN_1_1, 44);
    link(info, application, 24);
    const instance = new BigUint64Array(1);
    if (create(info, null, instance) !== 0) return [];
    try {
      const count = Uint32Array.of(MAX_DEVICES);
      const devices = new BigUint64Array(MAX_DEVICES);
      return enumerate(instance[0], count, devices) < 0 ? [] : [...devices.subarray(0, count[0])].flatMap(describe);
    } finally {
      destroy(instance[0], null);
    }
  }

  const capture = await stderrCapture();
  return capture(() => withEnvironment(environment, list)).result;
}

function pciAddress(pci: Buffer): string | undefined {
  if (pci.readInt32LE(20) === -1) return undefined;
  const hex = (offset: number, digits: number): string => pci.readUInt32LE(offset).toString(16).padStart(digits, "0");
  return `${hex(16, 4)}:${hex(20, 2)}:${hex(24, 2)}.${hex(28, 1)}`;
}

/** The GPU's own memory. Its budget is what this process may take, given what other processes hold. */
function largestHeap(memory: Buffer, budget: Buffer): { totalBytes: number; freeBytes: number } {
  let largest = { totalBytes: 0, freeBytes: 0 };
  for (let heap = 0; heap < memory.readUInt32LE(276); heap++) {
    const totalBytes = Number(memory.readBigUInt64LE(280 + 16 * heap));
    const isOnDevice = memory.readUInt32LE(288 + 16 * heap) & 1;
    const allowed = Number(budget.readBigInt64LE(16 + 8 * heap));
    const used = Number(budget.readBigInt64LE(144 + 8 * heap));
    const freeBytes = allowed === -1 ? totalBytes : Math.max(0, allowed - used);
    if (isOnDevice && totalBytes > largest.totalBytes) largest = { totalBytes, freeBytes };
  }
  return largest;
}
