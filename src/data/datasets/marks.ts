// The marks with which data keeps a row or a turn out of the loss. Every target token has the same weight here, so a
// weight other than 0 or 1 is refused.

import { InputError } from "../../errors.ts";
import type { Message } from "../chat/chat.ts";
import { fieldsOf, textOf } from "../chat/messages.ts";
import { Excluded, Refusal } from "./columns.ts";

/** TRL's KTO data has `label`, LLaMA-Factory's `kto_tag`, and Axolotl's `train` or `training`. */
const FLAGS = ["label", "kto_tag", "train", "training", "trainable", "loss", "loss_mask", "step_loss_mask"];
const WEIGHTS = ["weight", "loss_weight", "sample_weight", "loss_scale"];
/** As people and their spreadsheets write it. Under `label`, all but the first would be a class. */
const FALSE = /^(false|no|falsch|faux|falso)$/i;
/** These mark characters or tokens, if they are lists. */
const SPAN_MARKS = ["train_detail", "loss_mask"];

/** The field that keeps a row or a turn out of the loss, if any. CSV spells a boolean as text. */
export function excludingMark(fields: Record<string, unknown>, of: "row" | "turn"): string | undefined {
  const spelled = (name: string): string => textOf(fields[name])?.trim().toLowerCase() ?? "";
  const isFalse = (name: string): boolean => (name === "label" ? spelled(name) === "false" : FALSE.test(spelled(name)));
  // A number under `label` is a class, and under a row's `loss` it is a measurement.
  const isZero = (name: string): boolean =>
    numberIn(fields[name]) === 0 && name !== "label" && (name !== "loss" || of === "turn");
  const mark = [...FLAGS, ...WEIGHTS].find((name) => fields[name] !== undefined && (isFalse(name) || isZero(name)));
  // torchtune's mark has the opposite sense.
  const masked = ["masked", ...(of === "turn" ? ["mask"] : [])].find((name) => /^(true|1)$/.test(spelled(name)));
  if (mark || masked) return mark ?? masked;
  const spans = SPAN_MARKS.find((name) => Array.isArray(fields[name]) && fields[name].length > 0);
  if (spans) refuse(`"${spans}" marks parts of a ${of}, and only whole turns can stay out of the loss`, spans);
  const weight = WEIGHTS.find((name) => (numberIn(fields[name]) ?? 1) !== 1);
  if (weight) refuse(`a ${of} has a "${weight}" of ${fields[weight]}, and only 0 and 1 can be applied`, weight);
}

/** Gives a `targetTurn` to each message that is trained on. An opening greeting answers nothing, and is not. */
export function withTargets(chat: readonly Message[], promptTurns: number, isPair: boolean): Message[] {
  const first = Math.max(1, promptTurns);
  const marked = chat.map((message, turn) => ({
    ...message,
    targetTurn: turn >= first && isTarget(message) ? turn : undefined,
  }));
  const answers: Message[] = marked.slice(first).filter(({ role }) => role === "assistant");
  const targets = answers.filter(({ targetTurn }) => targetTurn);
  if (answers.length === 0) throw new InputError("no assistant message follows the prompt");
  if (targets.some(({ content, tool_calls }) => !content.trim() && !tool_calls))
    throw new InputError("an assistant message is empty");
  // A pair is compared as a whole, so none of its answers can be left out.
  if (targets.length === 0 || (isPair && targets.length < answers.length)) {
    // Release 0.1 too skipped a chat whose answers all have a weight of 0.
    const isWeightless =
      !isPair && answers.every(({ weight, loss_weight }) => Number(weight ?? loss_weight ?? 1) === 0);
    throw new (isWeightless ? InputError : Excluded)("its answers are marked to stay out of the loss");
  }
  return marked;
}

function isTarget(message: Message): boolean {
  const fields = fieldsOf(message);
  if (excludingMark(fields, "turn")) return false;
  const mark = ["train", "training", "loss", ...WEIGHTS].find((name) => numberIn(fields[name]) === 1);
  if (mark && message.role !== "assistant")
    refuse(`"${mark}" asks to train on a ${message.role} turn, and only the assistant's can be`, mark);
  return message.role === "assistant";
}

function numberIn(value: unknown): number | undefined {
  const number =
    typeof value === "boolean" ? Number(value) : Number(textOf(value)?.trim().replace(",", ".") || Number.NaN);
  return Number.isNaN(number) ? undefined : number;
}

function refuse(problem: string, name: string): never {
  throw new Refusal(`${problem}. To ignore that field, add \`columns: ${name}=none\``);
}
