// The label of a KTO row: whether its answer is a good one. People and their spreadsheets spell that in many ways.

import { jsonDumps } from "../../io/records/values.ts";
import { textOf } from "../chat/messages.ts";
import { Refusal } from "./columns.ts";

/** TRL's name, and LLaMA-Factory's. */
export const LABEL_NAMES = ["label", "kto_tag"];

/** The last three words are what a German, French and Spanish spreadsheet writes. */
const GOOD = /^(true|t|yes|y|\+?1([.,]0+)?|(thumbs?)?up|👍|good|liked?|positive|desirable|wahr|vrai|verdadero)$/u;
const BAD = /^(false|f|no|n|0([.,]0+)?|(thumbs?)?down|👎|bad|disliked?|negative|undesirable|falsch|faux|falso)$/u;

/** Undefined if the value means neither good nor bad. */
export function labelOf(value: unknown): boolean | undefined {
  const word = (textOf(value) ?? "").toLowerCase().replace(/[\s_]|(?<=\p{L})-|\p{Emoji_Modifier}|\uFE0F/gu, "");
  return GOOD.test(word) ? true : BAD.test(word) ? false : undefined;
}

/**
 * Any other value stops the run, since it puts the other rows in doubt too. Among scores from 1 to 5, a 1 is the worst.
 * Beside -1, a 0 may mean no opinion.
 */
export function readLabel(value: unknown, column: string): boolean {
  const label = labelOf(value);
  if (label !== undefined) return label;
  throw new Refusal(
    `"${column}" is ${jsonDumps(value).slice(0, 40)}, and a label must be true or false (or 1 or 0, yes or no, up or down). ` +
      "Change the column to those, or name another with `columns: label=NAME`",
  );
}
