// The pairs that the visitor picked by hand. They are kept in localStorage, which all tabs share.

import type { Pair } from "./rows.ts";

const KEY = "shadergrad-picks";

function isPair(value: Partial<Pair> | null): value is Pair {
  return [value?.prompt, value?.chosen, value?.rejected].every((part) => typeof part === "string");
}

/** Storage may be forbidden, or hold something else. */
function stored(): Pair[] {
  try {
    return JSON.parse(localStorage.getItem(KEY) ?? "[]").filter(isPair);
  } catch {
    return [];
  }
}

class Picks {
  #pairs = $state.raw<readonly Pair[]>(stored());
  /** True if the browser refused to keep the latest change. */
  unsaved = $state(false);

  constructor() {
    addEventListener("storage", ({ key }) => {
      if (key === KEY && !this.unsaved) this.#pairs = stored();
    });
  }

  get pairs(): readonly Pair[] {
    return this.#pairs;
  }

  set pairs(pairs: readonly Pair[]) {
    this.#pairs = pairs;
    try {
      localStorage.setItem(KEY, JSON.stringify(pairs));
      this.unsaved = false;
    } catch {
      this.unsaved = true;
    }
  }
}

export const picks = new Picks();
