// The lessons' worker. It is apart from the one that trains, because Stop ends it.

import { type Device, openDevice } from "../../../../src/index.ts";
import type { Check, Place } from "./check.ts";
import { refuseHabits } from "./habits.ts";
import { openLibrary } from "./library.ts";
import { Script } from "./modules.ts";
import { type Output, openCanvas } from "./output.ts";

export interface Request {
  readonly folder: string;
  readonly cell: string;
  readonly language: "js" | "wgsl";
  readonly code: string;
}

/** `message` is empty when the code ran and the cell has no check. */
export interface Verdict {
  readonly ok: boolean;
  readonly message: string;
  readonly place?: Place;
}

export type Report = { place: number; output: Output } | { verdict: Verdict };

const CHECKS = import.meta.glob<Record<string, Check | undefined>>("../content/*/check.ts", { eager: true });

let device: Promise<Device> | undefined;

function gpu(): Promise<Device> {
  const usable = (known: Device): Device | Promise<Device> => (known.failure ? openDevice() : known);
  device = device?.then(usable, () => openDevice()) ?? openDevice();
  return device;
}

function report(message: Report): void {
  postMessage(message);
}

async function run({ folder, cell, language, code }: Request): Promise<Verdict> {
  const draw = openCanvas((place, output) => report({ place, output }));
  const { modules, close } = openLibrary(gpu, draw);
  const script = new Script(code, modules);
  const check = CHECKS[`../content/${folder}/check.ts`]?.[cell];

  async function attempt(): Promise<string> {
    const exports = language === "js" ? await script.run() : {};
    return (await check?.({ code, exports, modules, draw, openDevice: modules.shadergrad.openDevice })) ?? "";
  }

  // A promise that the code forgot to await fails the run too.
  const forgotten = new Promise<never>((_, reject) => {
    self.onunhandledrejection = (event) => {
      event.preventDefault();
      reject(event.reason);
    };
  });
  try {
    return { ok: true, message: await Promise.race([attempt(), forgotten]) };
  } catch (error) {
    const { message, place } = script.explain(error);
    return { ok: false, message: message.slice(0, 2000), place };
  } finally {
    draw.close();
    script.close();
    close();
  }
}

// The learner's line may lie deep under the library's.
Object.assign(Error, { stackTraceLimit: 100 });
refuseHabits();

addEventListener("message", async ({ data }: MessageEvent<Request>) => report({ verdict: await run(data) }));
