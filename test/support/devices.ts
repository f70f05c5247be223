// The devices of a test file. Each is opened on first use and destroyed after the file's last test.

import { afterAll } from "vitest";
import { startDawn } from "../../server-runner/devices/dawn.ts";
import { openDevice } from "../../server-runner/library.ts";
import { type Capabilities, Device } from "../../src/gpu/device.ts";

const opened: Device[] = [];
afterAll(() => {
  for (const device of opened) device.destroy();
});

/** A device of its own. Given `pretend`, it has default limits and no features, and believes what it is told. */
export async function freshDevice(pretend?: Partial<Capabilities>): Promise<Device> {
  const real = await openDevice({ baseline: pretend !== undefined });
  const device = pretend
    ? new Device(real.name, { ...real.capabilities, ...pretend }, { gpu: await startDawn(), device: real.raw })
    : real;
  opened.push(device);
  return device;
}

function shared(pretend?: Partial<Capabilities>): () => Promise<Device> {
  let device: Promise<Device> | undefined;
  return () => (device ??= freshDevice(pretend));
}

/** Everything that the adapter offers. */
export const fullDevice = shared();

/** WebGPU's defaults. It also takes only four groups in a dispatch, so that small launches are cut as huge ones are. */
export const baselineDevice = shared({ maxGroups: 4 });

/** lavapipe's emulated tensor cores crash the process at any but its own vector width, so they are tested only there. */
export const tensorCoresCrash: boolean = process.env.LP_NATIVE_VECTOR_WIDTH === "1024";
