// A zip on its way out of the browser's store, or a run on its way in.

import { persistStorage } from "../../../src/browser/internal.ts";
import type { Progress } from "../../../src/io/index.ts";
import { Action } from "../ui/action.svelte.ts";
import { downloadFile } from "../ui/download.ts";
import { worker } from "../worker/client.ts";
import { announceEverywhere } from "./changes.ts";
import type { Arrival, Download } from "./jobs.ts";

export class Transfer extends Action {
  status = $state("");

  download(folder: string, what: Download): Promise<void> {
    return this.run(async (signal) => {
      const file = await this.#last<File>(worker.follow("downloadRun", [folder, what], signal));
      downloadFile(file);
      this.status = `Downloaded ${file.name}.`;
    });
  }

  /** Undefined if it failed. */
  async open(files: readonly File[], allowRemote: boolean): Promise<Arrival | undefined> {
    persistStorage();
    let arrival: Arrival | undefined;
    await this.run(async (signal) => {
      arrival = await this.#last<Arrival>(worker.follow("importRun", [files, allowRemote], signal));
      if ("remote" in arrival) return;
      this.status = `Opened as ${arrival.title}.`;
      announceEverywhere();
    });
    return arrival;
  }

  async #last<T extends object>(values: AsyncGenerator<Progress | T>): Promise<T> {
    this.status = "Working…";
    try {
      for await (const value of values) {
        if (!("what" in value)) return value;
        this.status = `${value.what}: ${Math.floor((100 * value.done) / (value.total || 1))}%`;
      }
      throw new Error("The worker gave no result.");
    } finally {
      this.status = "";
    }
  }
}
