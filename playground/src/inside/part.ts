import type { StepChoice } from "../../../src/profiling/index.ts";
import type { Passage } from "./tokens.ts";

/** What each part of the view is given. It starts afresh when the model or the task changes. */
export interface PartProps {
  passage: Passage;
  choice: StepChoice;
}
