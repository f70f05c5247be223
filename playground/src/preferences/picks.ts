// The pairs that the visitor picked by hand.

import { StoredList } from "../ui/stored-list.svelte.ts";
import type { Pair } from "./rows.ts";

export const picks = new StoredList<Pair>("shadergrad-picks", (pair) =>
  [pair?.prompt, pair?.chosen, pair?.rejected].every((part) => typeof part === "string"),
);
