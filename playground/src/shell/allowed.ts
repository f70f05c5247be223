import { SvelteSet } from "svelte/reactivity";

/** The models that the visitor has agreed to fetch from other sites. Only a click adds one, never a link. */
export const allowed = new SvelteSet<string>();

export function allow(names: readonly string[]): void {
  for (const name of names) allowed.add(name);
}
