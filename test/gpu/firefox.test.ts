import { afterEach, expect, test, vi } from "vitest";
import { openDevice } from "../../src/gpu/device.ts";

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllGlobals();
});

/** Waits for `ms` of work on a mock GPU that reports it at a submit, or else at the next poll, 100 ms later. */
async function waitIn(userAgent: string, ms: number) {
  vi.useFakeTimers({ now: 0 });
  let report = () => {};
  const queue = {
    submit: vi.fn(() => Date.now() >= ms && report()),
    onSubmittedWorkDone: () =>
      new Promise<void>((resolve) => {
        report = resolve;
        setTimeout(resolve, ms + 100);
      }),
  };
  const features = new Set();
  const requestDevice = async () => ({ queue, features, lost: new Promise(() => {}) });
  const adapter = { info: { device: "mock" }, limits: {}, features, requestDevice };
  vi.stubGlobal("navigator", { userAgent, gpu: { requestAdapter: async () => adapter } });
  const ended = (await openDevice()).lend().finish().then(Date.now);
  await vi.runAllTimersAsync();
  return { took: await ended, submits: queue.submit.mock.calls.length };
}

test("a wait in Firefox ends soon after its work, and a long one does not fill the queue", async () => {
  expect(await waitIn("Firefox/157.0", 5)).toEqual({ took: 5, submits: 5 });
  expect((await waitIn("Firefox/157.0", 60_000)).submits).toBeLessThan(300);
});

test("other browsers get no empty submits", async () => {
  expect(await waitIn("Chrome/156.0", 5)).toEqual({ took: 105, submits: 0 });
});
