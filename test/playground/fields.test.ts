import { expect, test } from "vitest";
import { fieldsOf, problemWith, withLabels } from "../../playground/src/train/form/fields.ts";

test("a message names an option by its field's label, and keeps other text in backticks", () => {
  expect(problemWith("lr", "fast")).toBe('“Learning rate” must be a number from 0 up, not "fast".');
  expect(withLabels("Use `seqLen: 64` for `answer`.")).toBe("Use “Seq len” 64 for `answer`.");
});

test("GRPO's form has its own defaults and losses", () => {
  const fields = Object.fromEntries(fieldsOf("grpo").map((field) => [field.key, field]));
  expect([fields.beta.default, fields.lossType.default]).toEqual([0, "dapo"]);
  expect(fields.lossType.choices).toEqual(["dapo", "grpo", "dr_grpo"]);
});

test("no other stage's form has a setting or a loss that is only for KTO or GRPO", () => {
  const fields = ["pretrain", "sft", "dpo"].flatMap(fieldsOf);
  const own = fields.filter(({ group }) => group === "Preferences and rewards");
  expect(own.map(({ label }) => label)).toEqual(["Beta", "Loss type", "Label smoothing", "SimPO gamma"]);
  expect(own[1].choices?.join(" ")).toBe("sigmoid sigmoid_norm ipo hinge robust simpo orpo");
  expect(fields.filter(({ help }) => !help || /grpo/i.test(help))).toEqual([]);
});
