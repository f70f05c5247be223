// Dawn chooses an adapter by its name and takes the first that matches, so eight ranks would all take the first of
// eight identical GPUs. The others have to be hidden below Dawn, by a Vulkan layer. A layer that does not load or
// does not understand its setting fails in silence, so each way is checked by asking Vulkan what it now shows.

import { delimiter, join } from "node:path";
import { GpuError } from "../../src/errors.ts";
import { cachedLayer, MANIFESTS, temporaryLayer } from "./build-layer.ts";
import { isSameGpu, type NumberedGpu } from "./choose.ts";
import type { Environment } from "./vulkan.ts";
import { type VulkanDevice, vulkanDevices } from "./vulkan-devices.ts";

/** What leads Dawn to one device: the name to ask for, and the variables to set while it looks. */
export interface Pin {
  name: string;
  environment: Environment;
}

/** `devices` is all that Vulkan shows. A GPU that its name alone picks out needs no layer. */
export async function pinGpu(gpu: NumberedGpu, devices: VulkanDevice[]): Promise<Pin> {
  const { name } = gpu;
  const namesakes = (shown: VulkanDevice[]) => shown.filter((device) => device.name.includes(name));
  const isAlone = (shown: VulkanDevice[]) => shown.length > 0 && shown.every((device) => isSameGpu(device, gpu));
  if (isAlone(namesakes(devices))) return { name, environment: {} };

  const ways: [string, () => Environment][] = [
    ["The runner's layer, in the cache", () => withOurLayer(gpu, cachedLayer())],
    ["The runner's layer, in the temporary folder", () => withOurLayer(gpu, temporaryLayer())],
    ["Mesa's device-select layer", () => withMesaLayer(gpu)],
  ];
  const failures: string[] = [];
  for (const [way, prepare] of ways) {
    try {
      const environment = prepare();
      const shown = await vulkanDevices(environment);
      if (isAlone(shown)) return { name, environment };
      const outcome = shown.length > 1 ? `${shown.length} devices` : (shown[0]?.uuid ?? "no device");
      failures.push(`  ${way}: missing or without effect, as Vulkan shows ${outcome}`);
    } catch (error) {
      failures.push(`  ${way}: ${error instanceof Error ? error.message : error}`);
    }
  }
  throw new GpuError(
    [
      `GPU ${gpu.index} (${gpu.uuid}) cannot be told apart from the other GPUs named ${name}.`,
      ...failures,
      "Install a C compiler (`apt install gcc libc6-dev`, or name one in CC), or else mesa-vulkan-drivers 25 or later.",
      "If you have one, unset VK_LOADER_LAYERS_DISABLE, and set XDG_CACHE_HOME to a folder from which programs may run.",
    ].join("\n"),
  );
}

/** An implicit layer loads without being asked for, which leaves VK_LAYER_PATH and VK_INSTANCE_LAYERS to the user. */
function withOurLayer({ uuid }: NumberedGpu, folder: string): Environment {
  const { XDG_CONFIG_DIRS, VK_IMPLICIT_LAYER_PATH } = process.env;
  return {
    SHADERGRAD_CARD: uuid.replace(/GPU|-/g, ""),
    XDG_CONFIG_DIRS: [XDG_CONFIG_DIRS || "/etc/xdg", folder].join(delimiter),
    // Where this is set, a recent loader looks nowhere else.
    VK_IMPLICIT_LAYER_PATH: VK_IMPLICIT_LAYER_PATH && [VK_IMPLICIT_LAYER_PATH, join(folder, MANIFESTS)].join(delimiter),
    NODEVICE_SELECT: "1", // Mesa's layer may hide our GPU, and crashes if it is shown none.
  };
}

/** It comes with Mesa's drivers and works on any driver's GPUs. It puts one GPU first, and can hide the rest. */
function withMesaLayer({ pci }: NumberedGpu): Environment {
  if (!pci) throw new Error("the driver does not tell the GPU's PCI address");
  return {
    DRI_PRIME: `pci-${pci.replace(/[:.]/g, "_")}`,
    MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE: "1",
    MESA_VK_DEVICE_SELECT: undefined,
    NODEVICE_SELECT: undefined,
  };
}
