import { expect, onTestFinished, test, vi } from "vitest";
import { briskPreset, fitOf, matmulSpeed } from "../../playground/src/train/adapter.ts";
import { openDevice } from "../../server-runner/library.ts";

async function device() {
  const opened = await openDevice();
  onTestFinished(() => opened.destroy());
  return opened;
}

test("the default size follows the speed of a matmul", async () => {
  const speed = await matmulSpeed(await device(), 64);
  expect(speed > 0 && speed < Infinity).toBe(true);
  expect([50e9, 2e12].map(briskPreset)).toEqual(["nano", "tiny"]);
});

test("a plan fits if its memory can be had, and is doubtful above half of the system's", async () => {
  const gpu = await device();
  expect(await fitOf(gpu, 3e8, 1)).toBe("fits");
  expect(gpu.memory.peak).toBeGreaterThanOrEqual(3e8);
  expect(await fitOf(gpu, 1e12, 0.25)).toBe("doubtful");
  // The scopes are popped from the inside out, and the second is the one for memory.
  const pop = vi.spyOn(gpu.raw, "popErrorScope");
  pop.mockResolvedValueOnce(null).mockResolvedValueOnce({ message: "full" } as GPUError);
  expect(await fitOf(gpu, 3e8)).toBe("too large");
});
