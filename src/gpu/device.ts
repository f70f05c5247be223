// A WebGPU device that does not fail silently. After an invalid command, a failed allocation or a lost device, WebGPU
// drops the work and reads back zeros. So every call that touches the GPU runs inside `guard`, which throws instead.

import { checkArguments } from "../arguments.ts";
import { GpuError, InputError } from "../errors.ts";
import { Ranks } from "./distributed/ranks.ts";
import { pollUntil } from "./firefox.ts";
import { TENSOR_CORE_FEATURE, type TensorCoreShape, tensorCoreShapes } from "./tensor-cores.ts";

/** The limits and features of a WebGPU adapter that kernels and memory plans depend on. */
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
  /** The tensor-core (subgroup matrix) shapes that accumulate in f32, in the adapter's order of preference. */
  readonly matrices: readonly TensorCoreShape[];
  /** True for a software adapter, which emulates a GPU on the CPU. */
  readonly software: boolean;
  /** Which kernel variants to use. A software adapter takes the CPU's, unless it is opened with `gpuKernels`. */
  readonly kernels: "gpu" | "cpu";
}

/** The settings of data parallelism. */
export interface Parallelism {
  /** The ZeRO stage: 0 is DDP, and 3 is FSDP. With one rank it is 0. */
  readonly zero: number;
  /** Gradients are sent between ranks as bf16. */
  readonly bf16: boolean;
}

/** All but f32 are mixed precision. `autograd/passes/mixed-precision.ts` decides which values are downcast. */
export const PRECISIONS = ["f32", "f16", "bf16", "fp8"] as const;
export type Precision = (typeof PRECISIONS)[number];

/** WebGPU's default limits, which every adapter meets. */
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
/** Requested if the adapter has them. */
const OPTIONAL_FEATURES: readonly GPUFeatureName[] = [
  "subgroups",
  "timestamp-query",
  "shader-f16",
  TENSOR_CORE_FEATURE,
];
const ERROR_KINDS: readonly GPUErrorFilter[] = ["validation", "out-of-memory", "internal"];

const DESTROYED = "This device was destroyed.";

/** Shared by all `Device`s on one GPU. It holds `gpu` because Dawn crashes if that is collected before its device. */
interface Connection {
  handles: { gpu: GPU; device: GPUDevice } | undefined;
  failure: string;
  isLost?: boolean;
  peakFlops?: number;
}

function connect(handles: Connection["handles"]): Connection {
  const connection: Connection = {
    handles,
    failure: handles ? "" : "This device only plans; it has no GPU to run on.",
  };
  handles?.device.lost.then((info) => {
    connection.isLost = !connection.failure;
    connection.failure ||= `The GPU device was lost (${info.message.trim() || info.reason}).`;
  });
  return connection;
}

export class Device {
  /** The WebGPU adapter's name. */
  readonly name: string;
  /** @internal */
  readonly capabilities: Capabilities;
  /** @internal The variant that each tunable kernel uses, by tuning key. Absent keys take the default. */
  readonly variants = new Map<string, string>();
  /** @internal What is known of the driver's and the browser's versions. */
  readonly driver: string;
  /** @internal Set before any weight is created, as are `sharing` and `precision`. */
  ranks = new Ranks();
  /** @internal */
  parallelism: Parallelism = { zero: 0, bf16: false };
  /** @internal */
  precision: Precision = "f32";
  /** @internal Tells the host that the GPU is being waited for. */
  onWait: ((wait: Promise<unknown>) => void) | undefined;
  /** @internal Tells the host that a shader is being compiled. */
  onCompile: ((compiling: Promise<unknown>) => void) | undefined;
  readonly #connection: Connection;
  readonly #borrowed: boolean;
  readonly #buffers = new Set<GPUBuffer>();
  #destroyed = false;
  #liveBytes = 0;
  #peakBytes = 0;

  /**
   * @internal Without `handles` it can only plan, like PyTorch's meta device. Given a `Device`, it shares that one's
   * GPU.
   */
  constructor(name: string, capabilities: Capabilities, handles?: Connection["handles"] | Device, driver = "") {
    this.name = name;
    this.driver = driver;
    this.capabilities = capabilities;
    this.#borrowed = handles instanceof Device;
    this.#connection = handles instanceof Device ? handles.#connection : connect(handles);
  }

  /** @internal A second `Device` on the same GPU. It shares the shader cache, but has its own buffers to destroy. */
  lend(): Device {
    const { onWait, onCompile } = this;
    return Object.assign(new Device(this.name, this.capabilities, this, this.driver), { onWait, onCompile });
  }

  /** Bytes allocated in GPU buffers: now, and at the peak. */
  get memory(): { live: number; peak: number } {
    return { live: this.#liveBytes, peak: this.#peakBytes };
  }

  /** @internal The GPU's f32 FLOP/s, once it has been measured. */
  get peakFlops(): number | undefined {
    return this.#connection.peakFlops;
  }

  /** @internal */
  set peakFlops(flops: number) {
    this.#connection.peakFlops = flops;
  }

  /** @internal Why the device cannot be used. Empty while it works. */
  get failure(): string {
    return this.#destroyed ? DESTROYED : this.#connection.failure;
  }

  #unusable(): GpuError {
    return new GpuError(this.failure, { reason: this.#connection.isLost && !this.#destroyed ? "lost" : undefined });
  }

  /** @internal */
  get raw(): GPUDevice {
    if (this.failure || !this.#connection.handles) throw this.#unusable();
    return this.#connection.handles.device;
  }

  /** @internal Runs `work` synchronously inside WebGPU's error scopes, and rejects if the GPU refused any of it. */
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
    // Running out of memory also causes validation errors in every later use of the buffer, so it is reported first.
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

  /** @internal Awaits a WebGPU promise. If the device was lost meanwhile, that is the error. */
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

  /** @internal Records commands and submits them. Call inside `guard`. */
  submit(record: (encoder: GPUCommandEncoder) => void): void {
    const encoder = this.raw.createCommandEncoder();
    record(encoder);
    this.raw.queue.submit([encoder.finish()]);
  }

  /** @internal Submits one compute pass. Call inside `guard`. */
  submitPass(record: (pass: GPUComputePassEncoder) => void, options?: GPUComputePassDescriptor): void {
    this.submit((encoder) => {
      const pass = encoder.beginComputePass(options);
      record(pass);
      pass.end();
    });
  }

  /** @internal Binds `resources` as @binding(0), @binding(1) and so on. */
  createBindGroup(label: string, layout: GPUBindGroupLayout, resources: readonly GPUBufferBinding[]): GPUBindGroup {
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    return this.raw.createBindGroup({ label, layout, entries });
  }

  /** Resolves when all work submitted so far is done, like `torch.cuda.synchronize()`. */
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
    this.#connection.failure ||= DESTROYED;
    this.#connection.handles?.device.destroy();
    this.#connection.handles = undefined;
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

/** Opens the fastest WebGPU adapter, with the largest buffers that it allows. */
export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  checkArguments("openDevice", arguments);
  const gpu = options.gpu ?? globalThis.navigator?.gpu;
  if (!gpu) throw new GpuError("WebGPU is not available. It needs a recent browser, and a page on https or localhost.");
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new GpuError("WebGPU found no adapter. In Chrome on Linux, start the browser with --enable-unsafe-webgpu.");
  }
  const { info, limits } = adapter;
  const features = options.baseline ? [] : OPTIONAL_FEATURES.filter((feature) => adapter.features.has(feature));
  const best = {
    bindingBytes: Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, MAX_BINDING_BYTES),
    workgroupBytes: limits.maxComputeWorkgroupStorageSize,
  };
  const { bindingBytes, workgroupBytes } = options.baseline ? BASELINE : best;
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
  const subgroups = { minSubgroup: info.subgroupMinSize ?? 4, maxSubgroup: info.subgroupMaxSize ?? 128 };
  const capabilities: Capabilities = {
    ...BASELINE,
    ...(features.includes("subgroups") && subgroups),
    bindingBytes,
    workgroupBytes,
    matrices: await tensorCoreShapes(info, device),
    software,
    kernels: software && !options.gpuKernels ? "cpu" : "gpu",
  };
  // Autotuning results are cached by name, and those for the CPU's kernels must not apply to the GPU's.
  const suffix = software && options.gpuKernels ? ", with a GPU's kernels" : "";
  const driver = `${info.description} ${globalThis.navigator?.userAgent ?? ""}`;
  const opened = new Device(name + suffix, capabilities, { gpu, device }, driver);
  if (driver.includes("Firefox")) opened.onWait = (wait) => pollUntil(wait, device.queue);
  return opened;
}

/** A device with no GPU behind it and no limit on a binding, on which any model can be traced and planned. */
export function planningDevice(): Device {
  return new Device("no adapter", { ...BASELINE, bindingBytes: Number.MAX_SAFE_INTEGER });
}
