// What a stage's run, and the run that its form starts from, need from other sites. A stored run comes up at a reload or
// by a link, so the page opens its models only once the visitor has allowed those.

import { allowed } from "../shell/allowed.ts";
import { unaskedAmong } from "../shell/unasked.ts";
import { Answer } from "../ui/answer.svelte.ts";
import { worker } from "../worker/client.ts";
import { SAME } from "./form/form.ts";
import { pipeline } from "./pipeline.svelte.ts";
import type { Stage } from "./stage.svelte.ts";
import { isStage } from "./stages.ts";

export class RemoteModels {
  /** The folders of the two runs. */
  readonly #own?: string;
  readonly #parent?: string;
  readonly #folders: string[];
  readonly #byFolder: Answer<string[], Record<string, string[]>>;

  /** Make it while a component is set up. */
  constructor(stage: () => Stage) {
    const origin = $derived(stage().form.origin);
    this.#own = $derived(stage().run?.folder);
    this.#parent = $derived(isStage(origin) ? pipeline.runs[origin]?.folder : origin === SAME ? this.#own : undefined);
    this.#folders = $derived([this.#own, this.#parent].filter((folder) => folder !== undefined));
    this.#byFolder = new Answer(
      () => (this.#folders.length > 0 ? this.#folders : undefined),
      (folders, signal) => worker.ask("remoteModelsOf", [folders], signal),
    );
  }

  get unasked(): string[] {
    return [...new Set(this.#folders.flatMap((folder) => this.#unaskedOf(folder) ?? []))];
  }

  get problem(): string | undefined {
    return this.#byFolder.problem;
  }

  get mayOpenRun(): boolean {
    return this.#mayOpen(this.#own);
  }

  get mayOpenFormsModel(): boolean {
    return this.#mayOpen(this.#parent);
  }

  /** False also until it is known what the run needs. */
  #mayOpen(folder: string | undefined): boolean {
    return !folder || this.#unaskedOf(folder)?.length === 0;
  }

  #unaskedOf(folder: string): string[] | undefined {
    const remote = this.#byFolder.value?.[folder];
    return remote && unaskedAmong(remote, allowed);
  }
}
