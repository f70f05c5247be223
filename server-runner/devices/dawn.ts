// Starts Dawn, the WebGPU of Chrome as a Node module, on the best adapter that this machine has: a GPU,
// or else a software adapter that is already installed.

import { GpuError, InputError } from "../../src/errors.ts";
import { chooseGpus, hidesAll, numberGpus } from "./choose.ts";
import { stderrCapture } from "./native-stderr.ts";
import { adviceOnGpus } from "./pci-devices.ts";
import { type Pin, pinGpu } from "./pin.ts";
import {
  driverSetting,
  findManifests,
  HOW_TO_INSTALL,
  loadLoader,
  onlyDriver,
  SOFTWARE_ADAPTERS,
  type SoftwareAdapter,
  withEnvironment,
} from "./vulkan.ts";
import { type VulkanDevice, vulkanDevices } from "./vulkan-devices.ts";

/** Dawn hides subgroup matrices, and f16 on NVIDIA's GPUs, unless it is asked for them. */
const ENABLED = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia"];
/** By default Dawn rounds timestamps as a browser does, in steps that are longer than most kernels take on a GPU. */
const DISABLED = ["timestamp_quantization"];

let isRobust = true;

/**
 * For a process that will run only the built-in kernels, which the tests show to stay inside their tensors. A GPU that is
 * started afterwards has WebGPU's robustness off: no index is clamped, no loop is counted, and vectors are loaded whole.
 */
export function trustKernels(): void {
  isRobust = false;
}

/** The process crashes if an object from Dawn's `create()` is collected before its devices, so none ever is. */
const instances: GPU[] = [];

let started: Promise<GPU> | undefined;
let passedOver: string[] = [];

/** One start of Dawn, and the adapter that it offers. */
export interface Attempt {
  gpu: GPU;
  adapter: GPUAdapter | null;
  /** What Dawn and the drivers had to say, which matters only if there is no adapter. */
  complaint: string;
}

/**
 * The process's `GPU`, which has an adapter. Also installs WebGPU's globals, such as `GPUBufferUsage`.
 * `SHADERGRAD_ADAPTER` forces a software adapter; otherwise `VK_DRIVER_FILES` or `VK_ICD_FILENAMES` is obeyed, and
 * so is `CUDA_VISIBLE_DEVICES`. The first call may give the GPU to use.
 */
export function startDawn(pin?: Pin): Promise<GPU> {
  if (pin && started) throw new GpuError("A device was opened before this process was given its GPU.");
  started ??= (pin ? startOnGpu(pin) : startOnBestAdapter()).catch((error: unknown) => {
    started = undefined;
    throw error;
  });
  return started;
}

async function startOnGpu(pin: Pin): Promise<GPU> {
  const { gpu, adapter, complaint } = await tryDawn(pin);
  if (adapter) return gpu;
  const advice = "Update its driver. To use the CPU instead, set CUDA_VISIBLE_DEVICES=-1.";
  throw new GpuError(`Vulkan shows ${pin.name}, but WebGPU cannot use it. ${advice}\n${complaint}`.trim());
}

async function startOnBestAdapter(): Promise<GPU> {
  const forced = forcedAdapter();
  if (forced) {
    const { attempt, failures } = await trySoftware(forced);
    if (attempt) return attempt.gpu;
    const advice = process.platform === "linux" ? HOW_TO_INSTALL[forced] : "That setting is for Linux: unset it.";
    const problem = `SHADERGRAD_ADAPTER asks for ${forced}, but no usable copy of it was found.`;
    throw new GpuError([problem, ...failures, advice].join("\n"));
  }

  const visible = process.platform === "linux" ? process.env.CUDA_VISIBLE_DEVICES : undefined;
  const devices = await vulkanDevices();
  const [first] = visible === undefined ? [] : chooseGpus(numberGpus(devices), visible);
  if (first) return startOnGpu(await pinGpu(first, devices));

  const onCpu = devices.find(({ kind }) => kind === "software")?.name ?? "(a software adapter)";
  const trySystem = (): Promise<Attempt> =>
    tryDawn(hidesAll(visible) ? { name: onCpu } : {}, hidesAll(visible) || !mayHaveGpu(devices));
  const setting = driverSetting();
  const hidden = hidesAll(visible) ? `CUDA_VISIBLE_DEVICES=${visible} hides every GPU.` : undefined;
  if (setting) {
    const { adapter, gpu, complaint } = await trySystem();
    if (adapter) return gpu;
    const problem = `${setting} gives no adapter that WebGPU can use. Correct it, or unset it to search for one.`;
    throw new GpuError(`${problem}\n${hidden ?? complaint}`.trim());
  }

  let system = !hidden && mayHaveGpu(devices) ? await trySystem() : undefined;
  if (system?.adapter && !system.adapter.info.isFallbackAdapter) return system.gpu;
  passedOver = [];
  for (const name of SOFTWARE_ADAPTERS) {
    const { attempt, failures } = await trySoftware(name);
    if (attempt) return attempt.gpu;
    passedOver.push(...failures);
  }
  system ??= await trySystem();
  if (system.adapter) return system.gpu;
  const software = process.platform === "linux" ? [...passedOver, ...Object.values(HOW_TO_INSTALL)] : [];
  throw new GpuError(["There is no WebGPU adapter to run on.", hidden ?? adviceOnGpus(), ...software].join("\n"));
}

/**
 * Whether to show Dawn the system's drivers before a software adapter's. Dawn keeps them loaded, and with them the
 * system's libraries, such as libxcb. A newer lavapipe then gets those in place of its own, and does not load.
 */
export function mayHaveGpu(devices: readonly VulkanDevice[]): boolean {
  return process.platform !== "linux" || devices.some(({ kind }) => kind !== "software");
}

/** A message for each installed driver that would have been faster than the one in use, had it worked. */
export function driversPassedOver(): readonly string[] {
  return passedOver;
}

export function forcedAdapter(): SoftwareAdapter | undefined {
  const value = process.env.SHADERGRAD_ADAPTER;
  if (!value) return undefined;
  const name = SOFTWARE_ADAPTERS.find((known) => known === value.toLowerCase());
  if (name) return name;
  throw new InputError(`SHADERGRAD_ADAPTER is "${value}". Set it to ${SOFTWARE_ADAPTERS.join(" or ")}, or unset it.`);
}

/** The first installed copy of a software driver that Dawn accepts, and a message for each that failed before it. */
export async function trySoftware(name: SoftwareAdapter): Promise<{ attempt?: Attempt; failures: string[] }> {
  const failures: string[] = [];
  for (const manifest of findManifests(name)) {
    const attempt = await tryDawn({ environment: onlyDriver(manifest) }, true);
    if (attempt.adapter) return { attempt, failures };
    const [cause] = attempt.complaint.replace(/^(Warning|Error): /, "").split("\n");
    failures.push(`The ${name} driver of ${manifest} cannot be used: ${cause || "WebGPU does not accept it."}`);
  }
  return { failures };
}

/** Starts an instance of Dawn. Given a name, it takes the first adapter whose name contains that. */
export async function tryDawn({ name, environment = {} }: Partial<Pin> = {}, isSoftware = false): Promise<Attempt> {
  const dawn = await importDawn();
  await loadLoader();
  const capture = await stderrCapture();

  const enabled = isRobust || isSoftware ? ENABLED : [...ENABLED, "disable_robustness"];
  const toggles = [`enable-dawn-features=${enabled}`, `disable-dawn-features=${DISABLED}`];
  const gpu = dawn.create(name ? [...toggles, `adapter=${name}`] : toggles);
  instances.push(gpu);

  // Dawn does all of its searching, and its printing, before requestAdapter returns the promise.
  let printed = "";
  const request = gpu.requestAdapter.bind(gpu);
  gpu.requestAdapter = (options) => {
    const search = () => request({ powerPreference: "high-performance", ...options });
    const captured = capture(() => withEnvironment(environment, search));
    printed = captured.printed;
    return captured.result;
  };

  try {
    const adapter = await gpu.requestAdapter();
    return { gpu, adapter, complaint: printed.replace(/^\s+at .*\n+/gm, "").trim() };
  } catch (error) {
    return { gpu, adapter: null, complaint: error instanceof Error ? error.message : String(error) };
  }
}

/** Imported on first use, so that `runner --help` and `runner tokenize` work where the native module does not load. */
async function importDawn(): Promise<typeof import("webgpu")> {
  try {
    const dawn = await import("webgpu");
    Object.assign(globalThis, dawn.globals);
    return dawn;
  } catch (cause) {
    throw new GpuError(
      `Dawn (the npm package "webgpu") does not load: ${cause instanceof Error ? cause.message : cause}\n` +
        "It needs macOS, Windows, or Linux with glibc 2.34 or later, on x64 or arm64.",
      { cause },
    );
  }
}
