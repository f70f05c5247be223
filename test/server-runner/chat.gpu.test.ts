import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { printable } from "../../server-runner/cli/terminal.ts";
import { loadModel, train } from "../../server-runner/index.ts";
import { SPECK } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { from } from "../support/tiers.ts";
import { runner } from "./runner-process.ts";

test.runIf(from("ci"))("piped lines get the answers of the whole conversation, until it is cleared", async () => {
  const folder = temporaryFolder();
  const [model, trainData, out] = ["speck.json", "rows.jsonl", "run"].map((name) => join(folder, name));
  writeFileSync(model, JSON.stringify({ ...SPECK, initializer_range: 0.5 }));
  writeFileSync(trainData, '{"prompt":"Hi","completion":"Hello"}\n');
  for await (const _ of train({ task: "sft", model, trainData, out, chat: true, maxSteps: 1, tune: "off" }));

  const loaded = await loadModel({ model: out });
  const messages: { role: string; content: string }[] = [];
  const answers: string[] = [];
  for (const content of ["One", "Two", "Three"]) {
    messages.push({ role: "user", content });
    let answer = "";
    for await (const piece of loaded.generate(messages, { seed: 1, maxNewTokens: 30, systemPrompt: "Hm" }))
      answer += piece;
    messages.push({ role: "assistant", content: answer });
    answers.push(`${printable(answer)}\n`);
  }
  await loaded.dispose();
  expect(answers.join("")).toContain("\\x");

  const line = "chat --model run --seed 1 --max-new-tokens 30 --system-prompt Hm --prompt One";
  const outcome = await runner(folder, line, ({ stdin }) => stdin.end("\ufeffTwo\r\n\r\nThree\n/clear\nOne"));
  expect(outcome).toEqual({ code: 0, stdout: [...answers, answers[0]].join(""), stderr: "" });
});
