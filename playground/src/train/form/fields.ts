// The form's fields. Their names, help, defaults and checks are the config schema's.

import {
  describeOptions,
  givenOptions,
  LOSS_TYPES,
  type OptionInfo,
  RUN_SCHEMA,
  snakeCase,
} from "../../../../src/runs/index.ts";
import { messageOf } from "../../ui/format.ts";

export type FieldInfo = OptionInfo & { readonly label: string };

/** The page sets these itself. No path comes from the address, since a link could then name another site. */
const NOT_TYPED = ["task", "resume", "gpus", "zero", "gradDtype", "profile"];
const ACRONYMS: Record<string, string> = {
  lora: "LoRA",
  simpo: "SimPO",
  rslora: "rsLoRA",
  adam: "Adam",
  gpu: "GPU",
  lr: "rate",
  r: "rank",
};

function labelOf({ key, aliases }: OptionInfo): string {
  // An abbreviation such as "lr" is spelt out by its alias.
  const words = (key.length <= 2 ? aliases[0] : snakeCase(key)).split("_").map((word) => ACRONYMS[word] ?? word);
  return words.join(" ").replace(/^./, (first) => first.toUpperCase());
}

/** GRPO shares settings with the stages, but is not one of them. So its losses and its sentences of help are left out. */
function withoutGrpo(info: OptionInfo): OptionInfo {
  const sentences = info.help.split(". ").filter((sentence) => !sentence.includes("grpo"));
  return { ...info, help: sentences.join(". "), ...(info.key === "lossType" && { choices: LOSS_TYPES.dpo }) };
}

const ALL = describeOptions(RUN_SCHEMA).map((info) => ({ ...withoutGrpo(info), label: labelOf(info) }));

export function fieldsOf(task: string): FieldInfo[] {
  return ALL.filter(
    ({ key, placeholder, tasks = [task] }) =>
      tasks.includes(task) && !placeholder.startsWith("PATH") && !NOT_TYPED.includes(key),
  );
}

/** The library names an option as code would: `seqLen`, or `seqLen: 128`. The page shows its field's label. */
export function withLabels(message: string): string {
  return message.replace(/`(\w+)(?:: ([^`\n]+))?`/g, (original, name: string, value?: string) => {
    const field = ALL.find(({ key }) => key === name);
    if (!field) return original;
    return value === undefined ? `“${field.label}”` : `“${field.label}” ${value}`;
  });
}

export function problemWith(key: string, value: string): string | undefined {
  try {
    if (value !== "") givenOptions(RUN_SCHEMA, { [key]: value });
    return undefined;
  } catch (error) {
    return withLabels(messageOf(error));
  }
}
