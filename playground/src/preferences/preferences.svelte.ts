// Who picks the pairs for DPO, and from which prompts. It outlives the view.

import { InputError } from "../../../src/errors.ts";
import type { Progress } from "../../../src/io/index.ts";
import { route } from "../shell/route.svelte.ts";
import { REVIEW_PROMPTS } from "../toys/reviews.ts";
import { worker } from "../worker/client.ts";
import type { RulePair } from "./pairing.ts";
import { picks } from "./picks.ts";
import { type Pair, rowOf } from "./rows.ts";
import { isLetter, pickerAt, type Rule } from "./rules.ts";

export const FEWEST_PICKS = 4;

const FIRST_PROMPTS = REVIEW_PROMPTS.join("\n");

export type Picker = Rule["name"] | "me";

/** Those in the model's own prompt form. A single chat among plain rows would make its run a chat model. */
function pickedRows(picked: readonly Pair[], chat: boolean): object[] {
  const own = picked.filter((pair) => Boolean(pair.chat) === chat);
  if (own.length >= FEWEST_PICKS) return own.map(rowOf);
  throw new InputError(
    `DPO needs at least ${FEWEST_PICKS} pairs, and those that you picked ${chat ? "as plain text" : "in chats"} do not suit this model. Pick some more.`,
  );
}

class Preferences {
  /** One prompt a line. */
  promptText = $state(FIRST_PROMPTS);
  /** The pairs that a rule made last, and what from. */
  #made = $state.raw<{ from: string; pairs: readonly RulePair[] }>();

  get picker(): Picker {
    return this.rule?.name ?? "me";
  }

  set picker(rule: Picker) {
    route.set({ rule });
  }

  get letter(): string {
    const { letter = "" } = route.params;
    return isLetter(letter) ? letter : "e";
  }

  set letter(letter: string) {
    route.set({ letter });
  }

  /** Undefined while the visitor picks. */
  get rule(): Rule | undefined {
    const picker = pickerAt(route.params);
    return picker === "me" ? undefined : picker;
  }

  /** Undefined until they are edited, which leaves the worker to suit them to the model. */
  get prompts(): string[] | undefined {
    const lines = this.promptText.split("\n").filter((line) => line.trim());
    return this.promptText === FIRST_PROMPTS || lines.length === 0 ? undefined : lines;
  }

  /** The rule's pairs from this model, as far as they have been made. */
  madeFrom(model: string): readonly RulePair[] {
    return this.#made?.from === this.#describe(model) ? this.#made.pairs : [];
  }

  /** What makes the rows for DPO, by the rule or the picks as they are now. */
  pairMaker(
    model: string,
    seed: number,
  ): (signal: AbortSignal, onProgress: (p: Progress) => void) => Promise<object[]> {
    const { rule, prompts } = this;
    const [from, picked] = [this.#describe(model), picks.items];
    if (!rule && picked.length < FEWEST_PICKS) {
      throw new InputError(`DPO needs at least ${FEWEST_PICKS} pairs. Pick some more, or let a rule pick.`);
    }
    return async (signal, onProgress) => {
      if (!rule) return pickedRows(picked, (await worker.ask("promptForm", [model], signal)).chat);
      let made: readonly RulePair[] = [];
      for await (const { progress, pairs } of worker.follow("pairsByRule", [model, { rule, prompts, seed }], signal)) {
        made = pairs;
        this.#made = { from, pairs };
        onProgress(progress);
      }
      return made.map(rowOf);
    };
  }

  #describe(model: string): string {
    return JSON.stringify([model, this.rule, this.prompts]);
  }
}

export const preferences = new Preferences();
