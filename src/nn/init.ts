// Weight initialization. Each value is a hash of a seed and its own index, so a weight starts the same on any GPU,
// however it is sharded.

import { checkDevice, type Device, perDevice } from "../gpu/device.ts";
import { hash32, mix } from "../random.ts";

/** Gives `count` values of a tensor from element `start` on. */
export type Init = (count: number, start: number) => Float32Array;

const layersMade = perDevice(() => ({ count: 0 }));

/** For layers that are given no seed: a program gets the same weights each time it runs. */
export function nextSeed(device: Device): number {
  checkDevice("A layer", device);
  return layersMade(device).count++;
}

/** Makes those layers' weights follow from `seed`, whatever was made on the device before. */
export function seedLayers(device: Device, seed: number): void {
  layersMade(device).count = hash32(seed);
}

/** Strictly between 0 and 1. */
function random01(key: number, index: number): number {
  return ((mix(key ^ mix(index + 1)) >>> 0) + 0.5) / 2 ** 32;
}

function fromIndex(valueAt: (index: number) => number): Init {
  return (count, start) => {
    const values = new Float32Array(count);
    for (let i = 0; i < count; i++) values[i] = valueAt(start + i);
    return values;
  };
}

export function uniform(bound: number, seed: number): Init {
  const key = hash32(seed);
  return fromIndex((index) => (2 * random01(key, index) - 1) * bound);
}

/** By the Box-Muller transform. */
export function normal(deviation: number, seed: number): Init {
  const [radius, angle] = [hash32(seed, 0), hash32(seed, 1)];
  return fromIndex(
    (index) =>
      deviation * Math.sqrt(-2 * Math.log(random01(radius, index))) * Math.cos(2 * Math.PI * random01(angle, index)),
  );
}

export function constant(value: number): Init {
  return (count) => new Float32Array(count).fill(value);
}
