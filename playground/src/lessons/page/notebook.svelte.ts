// The learner's edits and passed exercises. They are kept in localStorage, one key each, so that two tabs do not undo
// each other's work. Where storage is full or forbidden, they last as long as the page.

import { SvelteMap } from "svelte/reactivity";

const PREFIX = "shadergrad.lessons.";

class Notebook {
  /** True once something could not be stored. */
  forgetful = $state(false);
  readonly #changed = new SvelteMap<string, string | undefined>();

  get(key: string): string | undefined {
    if (this.#changed.has(key)) return this.#changed.get(key);
    try {
      return localStorage.getItem(PREFIX + key) ?? undefined;
    } catch {
      return undefined;
    }
  }

  set(key: string, value: string | undefined): void {
    this.#changed.set(key, value);
    try {
      if (value === undefined) localStorage.removeItem(PREFIX + key);
      else localStorage.setItem(PREFIX + key, value);
    } catch {
      this.forgetful = true;
    }
  }

  hasPassed(folder: string): boolean {
    return this.get(`${folder}/passed`) !== undefined;
  }

  /** A lesson that was once solved stays so, whatever becomes of its code. */
  setPassed(folder: string): void {
    this.set(`${folder}/passed`, "yes");
  }
}

export const notebook = new Notebook();
