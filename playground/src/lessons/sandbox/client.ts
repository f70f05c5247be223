// The page's end of the lessons' worker. The worker stays between runs, with its compiled shaders, until one is stopped.

import type { Output } from "./output.ts";
import type { Report, Request, Verdict } from "./worker.ts";

let worker: Worker | undefined;
let finish: ((verdict?: Verdict) => void) | undefined;

/** One run goes at a time, so this stops any other. A run that is stopped has no verdict. */
export function run(request: Request, show: (place: number, output: Output) => void): Promise<Verdict | undefined> {
  stop();
  worker ??= new Worker(new URL("./worker.ts", import.meta.url), { type: "module", name: "lessons" });
  worker.onmessage = ({ data }: MessageEvent<Report>) => {
    if (data?.constructor !== Object) return;
    if ("verdict" in data) finish?.(data.verdict);
    else if ("output" in data) show(data.place, data.output);
  };
  worker.onerror = (event) => {
    event.preventDefault();
    stop({ ok: false, message: event.message ?? "The lessons' worker did not load. Check the connection." });
  };
  worker.postMessage(request);
  return new Promise((resolve) => {
    finish = (verdict) => {
      finish = undefined;
      resolve(verdict);
    };
  });
}

/** Code that never yields cannot be asked to stop, so its worker is ended. That also frees the GPU. */
export function stop(verdict?: Verdict): void {
  if (!finish || !worker) return;
  Object.assign(worker, { onmessage: null, onerror: null }).terminate();
  worker = undefined;
  finish(verdict);
}
