// What Linux knows of the machine's GPUs, whether or not Vulkan shows them. It tells a machine with no GPU from one
// that lacks a driver.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { NVIDIA } from "./choose.ts";
import { filesIn } from "./vulkan.ts";
import type { VulkanDevice } from "./vulkan-devices.ts";

const AMD = 0x1002;
const INTEL = 0x8086;

/** Less than this is the share of main memory that an integrated AMD GPU is given. */
const AMD_DISCRETE_BYTES = 2 ** 31;

/** If the machine has a GPU worth training on and Vulkan has `shown` none, says what is missing. */
export function adviceOnUnseenGpu(shown: VulkanDevice[], root = "/"): string | undefined {
  // Some of NVIDIA's GPUs share the processor's memory, and so count as integrated.
  if (shown.some(({ kind, vendor }) => kind === "discrete" || vendor === NVIDIA)) return undefined;
  const vendors = filesIn(join(root, "sys/bus/pci/devices"), /./).map(vendorOfDiscreteGpu);
  const nvidiaFiles = [
    ...filesIn(join(root, "dev"), /^nvidia\d+$/),
    ...filesIn(join(root, "proc/driver/nvidia/gpus"), /./),
  ];
  if (nvidiaFiles.length > 0 || vendors.includes(NVIDIA)) {
    return (
      "This machine has an NVIDIA GPU, but Vulkan does not show it. Start a container with --gpus all and " +
      "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics. Install the Vulkan loader and EGL (libvulkan1, libegl1, " +
      "libxext6) and, outside a container, the driver's graphics libraries with nvidia_icd.json (libnvidia-gl or " +
      "nvidia-vulkan-icd)."
    );
  }
  if (!vendors.some(Boolean)) return undefined;
  return (
    `This machine has an ${vendors.includes(AMD) ? "AMD" : "Intel"} GPU, but Vulkan does not show it. Install ` +
    "libvulkan1 and mesa-vulkan-drivers, and join the group that owns /dev/dri/renderD*. Start a container with " +
    "--device /dev/dri."
  );
}

/** Undefined for a server's management chip, a virtual display, an integrated GPU, or a GPU lent to a VM. */
function vendorOfDiscreteGpu(folder: string): number | undefined {
  const read = (name: string): string => {
    try {
      return readFileSync(join(folder, name), "utf8");
    } catch {
      return "";
    }
  };
  const isDisplayOrAccelerator = /^0x(03|12)/.test(read("class"));
  if (!isDisplayOrAccelerator || /^DRIVER=vfio-pci$/m.test(read("uevent"))) return undefined;
  const vendor = Number(read("vendor"));
  if (vendor === AMD) return Number(read("mem_info_vram_total")) > AMD_DISCRETE_BYTES ? AMD : undefined;
  // Intel's integrated GPUs all have this one address.
  if (vendor === INTEL) return read("class").startsWith("0x03") && !/:00:02\.\d$/.test(folder) ? INTEL : undefined;
  return vendor === NVIDIA ? NVIDIA : undefined;
}

/** What to do when Dawn shows no GPU. */
export function adviceOnGpus(): string {
  if (process.platform !== "linux") return "No GPU supports WebGPU here. Update the graphics driver.";
  const integrated =
    "This machine has a graphics device, but Vulkan does not show it. For AMD or Intel, install " +
    "mesa-vulkan-drivers and join the group that owns /dev/dri/renderD*.";
  return adviceOnUnseenGpu([]) ?? (filesIn("/dev/dri", /^renderD/).length > 0 ? integrated : "No GPU was found.");
}
