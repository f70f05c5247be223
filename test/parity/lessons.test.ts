// The lessons' PyTorch lines, run from the lessons' own source. lessons_oracle.py supplies the names that they take for
// granted, and checks that they compute what the prose says.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { from } from "../support/tiers.ts";
import { runPython } from "./python.ts";

const CONTENT = join(ROOT, "playground/src/lessons/content");

/** PEFT and FSDP take longer to import than all the rest takes to run. */
const SLOW = ["sft", "eight-gpus"];

test("each lesson's PyTorch lines do what it says", () => {
  const lessons: Record<string, string[]> = {};
  for (const folder of readdirSync(CONTENT)) {
    const source = readFileSync(join(CONTENT, folder, "Lesson.svelte"), "utf8");
    const blocks = [...source.matchAll(/<PyTorch\s+code=\{`([^`]+)`\}/g)].map(([, code]) => code);
    expect(blocks, folder).toHaveLength(source.split("<PyTorch").length - 1);
    const slug = folder.replace(/^\d+-/, "");
    if (from("full") || !SLOW.includes(slug)) lessons[slug] = blocks;
  }
  const output = runPython(new URL("lessons_oracle.py", import.meta.url), [JSON.stringify(lessons)]);
  expect(output.match(/(?<=checked )\S+/g)).toEqual(Object.keys(lessons));
});
