import { expect, onTestFinished, test, vi } from "vitest";
import { Client } from "../../src/browser/connection.ts";
import { serve } from "../../src/browser/service.ts";
import { GpuError } from "../../src/errors.ts";

test("a GpuError keeps its reason on the way from the worker", async () => {
  const { port1: page, port2: worker } = new MessageChannel();
  onTestFinished(() => {
    page.close();
    vi.unstubAllGlobals();
  });
  vi.stubGlobal("addEventListener", worker.addEventListener.bind(worker));
  vi.stubGlobal("postMessage", worker.postMessage.bind(worker));
  for (const name of ["Worker", "FileList"]) vi.stubGlobal(name, class {});
  vi.stubGlobal("navigator", {});
  const jobs = { fail: () => Promise.reject(new GpuError("Any words.", { reason: "lost" })) };
  serve(jobs);
  const error = await new Client<typeof jobs>(() => page as unknown as Worker).ask("fail", []).catch((error) => error);
  expect(error).toBeInstanceOf(GpuError);
  expect(error).toMatchObject({ message: "Any words.", reason: "lost" });
});
