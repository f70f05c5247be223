import { SvelteSet } from "svelte/reactivity";
import { pipeline } from "../train/pipeline.svelte.ts";

/** The Hub ids that the visitor has agreed to fetch for a chat. */
export const agreed = new SvelteSet<string>();

/** Those, and the ones that were opened for training. */
export function allowedIds(): string[] {
  return [...agreed, ...Object.values(pipeline.stages).flatMap(({ opened }) => opened?.id ?? [])];
}
