import { expect, test } from "vitest";
import { problemWith, withLabels } from "../../playground/src/train/form/fields.ts";

test("a message names an option by its field's label, and keeps other text in backticks", () => {
  expect(problemWith("lr", "fast")).toBe('“Learning rate” must be a number from 0 up, not "fast".');
  expect(withLabels("Use `seqLen: 64` for `answer`.")).toBe("Use “Seq len” 64 for `answer`.");
});
