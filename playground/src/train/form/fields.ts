// The form's fields. Their names, help, defaults and checks are the config schema's.

import {
  describeOptions,
  givenOptions,
  LOSS_TYPES,
  type OptionInfo,
  RUN_SCHEMA,
  snakeCase,
  TASK_DEFAULTS,
} from "../../../../src/runs/index.ts";
import { messageOf } from "../../ui/format.ts";

export type FieldInfo = OptionInfo & { readonly label: string };

/** The page sets these itself. No path comes from the address, since a link could then name another site. */
const NOT_TYPED = ["task", "resume", "gpus", "zero", "gradDtype", "profile", "reward"];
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

const ALL = describeOptions(RUN_SCHEMA).map((info) => ({ ...info, label: labelOf(info) }));
const byTask = new Map<string, FieldInfo[]>();

/** GRPO shares some settings with the other tasks, but has its own defaults, losses and sentences of help. */
function forTask(task: string, field: FieldInfo): FieldInfo {
  const defaults: Record<string, unknown> = TASK_DEFAULTS[task as keyof typeof TASK_DEFAULTS] ?? {};
  const sentences = field.help.split(". ").filter((sentence) => task === "grpo" || !sentence.includes("grpo"));
  const choices = field.key === "lossType" ? LOSS_TYPES[task as keyof typeof LOSS_TYPES] : field.choices;
  return { ...field, help: sentences.join(". "), choices, default: defaults[field.key] ?? field.default };
}

export function fieldsOf(task: string): FieldInfo[] {
  const isTyped = ({ key, placeholder, tasks = [task] }: FieldInfo): boolean =>
    tasks.includes(task) && !placeholder.startsWith("PATH") && !NOT_TYPED.includes(key);
  const fields = byTask.get(task) ?? ALL.filter(isTyped).map((field) => forTask(task, field));
  byTask.set(task, fields);
  return fields;
}

/** A setting's value, as it would be typed. */
export function textOf(value: unknown): string {
  if (typeof value !== "object" || !value || Array.isArray(value)) return String(value ?? "");
  const pairs = Object.entries(value);
  return pairs.flat().some((name) => /[,=]/.test(name))
    ? JSON.stringify(value)
    : pairs.map((pair) => pair.join("=")).join(",");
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
