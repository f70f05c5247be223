// The reward that the visitor writes, and which other code may run. Both are kept in localStorage, where neither a link
// nor an opened run can write.

import { StoredList } from "../ui/stored-list.svelte.ts";
import { EXAMPLE_REWARD } from "./settings.ts";

/** Older code is shown again before it runs. */
const MOST_ALLOWED = 50;

const isText = (value: unknown): boolean => typeof value === "string";
const edited = new StoredList<string>("shadergrad-reward", isText);
const allowed = new StoredList<string>("shadergrad-allowed-rewards", isText);

export const rewardCode = {
  get text(): string {
    return edited.items[0] ?? EXAMPLE_REWARD;
  },

  set text(code: string) {
    edited.items = [code];
  },

  get unsaved(): boolean {
    return edited.unsaved;
  },

  /** The whole text is compared, since a fingerprint could be forged. */
  mayRun(code: string): boolean {
    return code === this.text || allowed.items.includes(code);
  },

  allow(code: string): void {
    allowed.items = [...allowed.items.filter((other) => other !== code), code].slice(-MOST_ALLOWED);
  },
};
