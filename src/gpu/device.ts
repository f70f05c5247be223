// A WebGPU device that does not fail in silence. WebGPU's own answer to a bad command, a full memory or a lost
// device is to drop the work and read back zeros, so everything here that touches the GPU runs inside `guard`.

import { GpuError, InputError } from "../errors.ts";
import { Ranks } from "./distributed/ranks.ts";
import { MATRIX_FEATURE, type MatrixUnit, matrixUnits } from "./tensor-cores.ts";

/** What kernels and plans may assume of an adapter. */
export interface Capabilities {
  /** The largest range of a buffer that one kernel can see, in bytes. */
  readonly bindingBytes: number;
  /** The most workgroups in one dispatch. */
  readonly maxGroups: number;
  /** The workgroup memory that a kernel may use, in bytes. */
  readonly workgroupBytes: number;
  /** The smallest subgroup the adapter may use, or 0 when it has no subgroups. */
  readonly minSubgroup: number;
  readonly maxSubgroup: number;
  /** The products with f32 sums that a subgroup can do in one instruction, in the adapter's order of preference. */
  readonly matrices: readonly MatrixUnit[];
  /** True when a CPU stands in for the GPU. */
  readonly software: boolean;
  /** Which processor's variants the kernels take. A software adapter takes the CPU's, unless it is asked not to. */
  readonly kernels: "gpu" | "cpu";
}

/** How a run is shared between ranks. */
export interface Sharing {
  /** The ZeRO stage. With one rank it is 0. */
  readonly zero: number;
  /** Gradients travel as bf16. */
  readonly bf16: boolean;
}

/** How narrowly a device's programs store their values. `autograd/narrow.ts` says which. */
export const PRECISIONS = ["f32", "f16", "bf16", "fp8"] as const;
export type Precision = (typeof PRECISIONS)[number];

/** What WebGPU promises of every adapter. */
export const BASELINE: Capabilities = {
  bindingBytes: 2 ** 27,
  maxGroups: 65_535,
  workgroupBytes: 16_384,
  minSubgroup: 0,
  maxSubgroup: 0,
  matrices: [],
  software: false,
  kernels: "gpu",
};

/** Kernels index with 32-bit integers, so a larger binding would gain nothing. */
const MAX_BINDING_BYTES = 2 ** 31;
/** Taken where the adapter has them. */
const OPTIONAL_FEATURES: readonly GPUFeatureName[] = ["subgroups", "timestamp-query", "shader-f16", MATRIX_FEATURE];
const ERROR_KINDS: readonly GPUErrorFilter[] = ["validation", "out-of-memory", "internal"];

const DESTROYED = "This device was destroyed.";

/** What a device shares with those that it lends. Dawn crashes if `gpu` is collected before its device, so both are held. */
interface Link {
  handles: { gpu: GPU; device: GPUDevice } | undefined;
  failure: string;
  isLost?: boolean;
  peakFlops?: number;
}

function linkTo(handles: Link["handles"]): Link {
  const link: Link = { handles, failure: handles ? "" : "This device only plans; it has no GPU to run on." };
  handles?.device.lost.then((info) => {
    link.isLost = !link.failure;
    link.failure ||= `The GPU device was lost (${info.message.trim() || info.reason}).`;
  });
  return link;
}

export class Device {
  /** The adapter's name. */
  readonly name: string;
  /** @internal */
  readonly capabilities: Capabilities;
  /** @internal The variant that each tunable kernel uses, by tuning key. Absent keys take the default. */
  readonly variants = new Map<string, string>();
  /** @internal As much as is known of the versions of the driver and the browser. */
  readonly driver: string;
  /** @internal Both are set before any weight is made. */
  ranks = new Ranks();
  /** @internal */
  sharing: Sharing = { zero: 0, bf16: false };
  /** @internal Set before any weight is made. */
  precision: Precision = "f32";
  /** @internal Tells the host that the GPU is being waited for. */
  onWait: ((wait: Promise<unknown>) => void) | undefined;
  /** @internal Tells the host that a shader is being compiled. */
  onCompile: ((compiling: Promise<unknown>) => void) | undefined;
  readonly #link: Link;
  readonly #borrowed: boolean;
  readonly #buffers = new Set<GPUBuffer>();
  #destroyed = false;
  #liveBytes = 0;
  #peakBytes = 0;

  /** @internal Without `handles` it only plans. Given another device, it borrows that one's GPU. */
  constructor(name: string, capabilities: Capabilities, handles?: Link["handles"] | Device, driver = "") {
    this.name = name;
    this.driver = driver;
    this.capabilities = capabilities;
    this.#borrowed = handles instanceof Device;
    this.#link = handles instanceof Device ? handles.#link : linkTo(handles);
  }

  /** @internal Another device on the same GPU. It shares the compiled shaders, and destroying it frees only its buffers. */
  lend(): Device {
    const { onWait, onCompile } = this;
    return Object.assign(new Device(this.name, this.capabilities, this, this.driver), { onWait, onCompile });
  }

  /** Bytes in GPU buffers: now, and the most there have been. */
  get memory(): { live: number; peak: number } {
    return { live: this.#liveBytes, peak: this.#peakBytes };
  }

  /** @internal The GPU's f32 operations a second, once they have been measured. */
  get peakFlops(): number | undefined {
    return this.#link.peakFlops;
  }

  /** @internal */
  set peakFlops(flops: number) {
    this.#link.peakFlops = flops;
  }

  /** @internal Why it cannot be used, or nothing. */
  get failure(): string {
    return this.#destroyed ? DESTROYED : this.#link.failure;
  }

  #unusable(): GpuError {
    return new GpuError(this.failure, { reason: this.#link.isLost && !this.#destroyed ? "lost" : undefined });
  }

  /** @internal */
  get raw(): GPUDevice {
    if (this.failure || !this.#link.handles) throw this.#unusable();
    return this.#link.handles.device;
  }

  /** @internal Runs `work` at once, and rejects if the GPU refused any part of it. */
  async guard<T>(what: string, work: (raw: GPUDevice) => T): Promise<T> {
    const raw = this.raw;
    for (const kind of ERROR_KINDS) raw.pushErrorScope(kind);
    let result: T;
    let reports: Promise<(GPUError | null)[]>;
    try {
      result = work(raw);
    } finally {
      reports = Promise.all(ERROR_KINDS.map(() => raw.popErrorScope().catch(() => null)));
    }
    // Running out of memory also makes every later use of the buffer invalid, so it is the one to name.
    const [internal, outOfMemory, invalid] = await reports;
    if (outOfMemory) {
      const held = Math.round(this.#liveBytes / 1e6);
      const message = `The GPU ran out of memory ${what}, at ${held} MB. Use a smaller batch or model.`;
      throw new GpuError(message, { reason: "out-of-memory" });
    }
    const error = internal ?? invalid;
    if (this.failure) throw this.#unusable();
    if (error) throw new GpuError(`The GPU reported an error ${what}:\n${error.message.trim()}`);
    return result;
  }

  /** @internal Waits for a promise of WebGPU's, and names a lost device as the cause when it is. */
  async wait<T>(promise: Promise<T>): Promise<T> {
    this.onWait?.(promise);
    const outcome = await promise.then(
      (value) => ({ value }),
      (error: Error) => ({ error }),
    );
    if (this.failure) throw this.#unusable();
    if ("error" in outcome) throw new GpuError(`The GPU failed: ${outcome.error.message}`);
    return outcome.value;
  }

  /** Resolves when all work submitted so far is done. */
  async finish(): Promise<void> {
    await this.wait(this.raw.queue.onSubmittedWorkDone());
  }

  /** @internal */
  createBuffer(label: string, size: number, usage: GPUBufferUsageFlags): GPUBuffer {
    const buffer = this.raw.createBuffer({ label, size, usage });
    this.#buffers.add(buffer);
    this.#liveBytes += size;
    this.#peakBytes = Math.max(this.#peakBytes, this.#liveBytes);
    return buffer;
  }

  /** @internal */
  destroyBuffer(buffer: GPUBuffer): void {
    if (!this.#buffers.delete(buffer)) return;
    this.#liveBytes -= buffer.size;
    buffer.destroy();
  }

  /** Frees everything on the GPU. The device and its tensors cannot be used afterwards. */
  destroy(): void {
    this.#destroyed = true;
    for (const buffer of this.#buffers) this.destroyBuffer(buffer);
    if (this.#borrowed) return;
    this.#link.failure ||= DESTROYED;
    this.#link.handles?.device.destroy();
    this.#link.handles = undefined;
  }
}

/** For the public functions that take a device first, where it is easily left out or not awaited. */
export function checkDevice(operation: string, device: Device): void {
  if (device instanceof Device) return;
  throw new InputError(`${operation} needs a device as its first argument. Get one with: await openDevice().`);
}

/** State that a module keeps for each device, made on first use. */
export function perDevice<T>(create: (device: Device) => T): (device: Device) => T {
  const states = new WeakMap<Device, T>();
  return (device) => {
    const state = states.get(device) ?? create(device);
    states.set(device, state);
    return state;
  };
}

/** WebGPU's `GPU`, spelled so that a project without WebGPU's types still compiles. */
type WebGpu = typeof globalThis extends { GPU: { prototype: infer Gpu } } ? Gpu : object;

export interface DeviceOptions {
  /** The WebGPU implementation. Default: `navigator.gpu` in a browser, Dawn in Node. */
  gpu?: WebGpu;
  /** Use only WebGPU's default limits and no optional feature, as the weakest adapter would. */
  baseline?: boolean;
  /** @internal Gives a software adapter the kernel variants that a GPU takes by default. */
  gpuKernels?: boolean;
}

/** Opens the fastest adapter, with the largest buffers that it allows. */
export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  const gpu = options.gpu ?? globalThis.navigator?.gpu;
  if (!gpu) throw new GpuError("WebGPU is not available. It needs a recent browser, and a page on https or localhost.");
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new GpuError("WebGPU found no adapter. In Chrome on Linux, start the browser with --enable-unsafe-webgpu.");
  }
  const { info, limits } = adapter;
  const features = options.baseline ? [] : OPTIONAL_FEATURES.filter((feature) => adapter.features.has(feature));
  const largest = Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, MAX_BINDING_BYTES);
  const bindingBytes = options.baseline ? BASELINE.bindingBytes : largest;
  const workgroupBytes = options.baseline ? BASELINE.workgroupBytes : limits.maxComputeWorkgroupStorageSize;
  const device = await adapter.requestDevice({
    requiredFeatures: features,
    requiredLimits: {
      maxStorageBufferBindingSize: bindingBytes,
      maxBufferSize: bindingBytes,
      maxComputeWorkgroupStorageSize: workgroupBytes,
    },
  });
  const name =
    info.device.replace(/-+$/, "") ||
    info.description ||
    [info.vendor, info.architecture].join(" ").trim() ||
    "unnamed adapter";
  const software = info.isFallbackAdapter || /llvmpipe|swiftshader|basic render/i.test(`${name} ${info.architecture}`);
  const [minSubgroup, maxSubgroup] = features.includes("subgroups")
    ? [info.subgroupMinSize ?? 4, info.subgroupMaxSize ?? 128]
    : [0, 0];
  const matrices = await matrixUnits(info, device);
  const kernels = software && !options.gpuKernels ? "cpu" : "gpu";
  const capabilities = {
    ...BASELINE,
    bindingBytes,
    workgroupBytes,
    minSubgroup,
    maxSubgroup,
    matrices,
    software,
    kernels,
  } as const;
  return new Device(
    // Tuning results are kept by name, and those for the CPU's kernels must not apply.
    software && kernels === "gpu" ? `${name}, with a GPU's kernels` : name,
    capabilities,
    { gpu, device },
    `${info.description} ${globalThis.navigator?.userAgent ?? ""}`,
  );
}

/** A device with no GPU behind it and no limit on a binding, on which any model can be traced and planned. */
export function planningDevice(): Device {
  return new Device("no adapter", { ...BASELINE, bindingBytes: Number.MAX_SAFE_INTEGER });
}
