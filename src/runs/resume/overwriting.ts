// A run writes under fixed names. So it refuses a folder where it would overwrite the user's files, or become its own data.

import { InputError } from "../../errors.ts";
import type { Host } from "../../host.ts";
import { keyOf } from "../../io/memory-store.ts";
import { loadGlobMatcher } from "../../lazy/index.ts";
import type { Settings } from "../config/config.ts";
import { BASE_FOLDER, FINAL_FOLDER, METRICS_FILE, REFERENCE_FILE, RUN_FILE } from "../folder/run-folder.ts";

const WRITTEN = [FINAL_FOLDER, BASE_FOLDER, METRICS_FILE, REFERENCE_FILE, "profile.json"];

/** For a folder that holds no run yet. */
export async function checkNewFolder(host: Host, out: string, { trainData = [], valData = [] }: Settings) {
  const taken = (await host.store.list(out)).find((name) => WRITTEN.includes(name) || /^checkpoint-\d+$/.test(name));
  if (taken) {
    throw new InputError(
      `${out} has ${taken} but no ${RUN_FILE}, and a run would overwrite it. Choose another \`out\`.`,
    );
  }
  for (const data of [...trainData, ...valData]) {
    if (typeof data !== "string" || !(await wouldRead(host, data, out))) continue;
    throw new InputError(
      `The run's own files in ${out} would become part of its data, ${data}, and it could not resume. Choose another \`out\`.`,
    );
  }
}

/** Whether a path or a glob takes in a run's files. Below a folder or a "**", the search for data leaves runs out. */
async function wouldRead({ store, absolute = keyOf }: Host, data: string, out: string): Promise<boolean> {
  const [pattern, run] = [data, out].map((path) => absolute(path).replaceAll("\\", "/"));
  if (await store.kind(data)) return pattern === run;
  const { picomatch } = await loadGlobMatcher();
  const matches = picomatch(pattern.replace(/\/\*\*(?=\/|$)/g, "").replace(/[()|]/g, "[$&]") || "/");
  return [run, ...[RUN_FILE, METRICS_FILE, "train.log"].map((name) => `${run}/${name}`)].some((path) => matches(path));
}
