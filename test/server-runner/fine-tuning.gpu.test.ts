import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner } from "./runner-process.ts";

test("from a CSV through sft, LoRA dpo and export to a chat", async () => {
  const cwd = temporaryFolder();
  for (const name of ["pairs.csv", "same.csv"])
    writeFileSync(join(cwd, name), "Ask;Good;Bad\r\nHi;Hello;Go away\r\nBye;;Finally\r\n");
  const data = "--train-data pairs.csv --columns question=Ask,chosen=Good,rejected=Bad --tune off";
  const succeed = async (line: string) => {
    const outcome = await runner(cwd, line);
    expect(outcome.code, outcome.stderr).toBe(0);
    return outcome;
  };

  expect((await succeed(`dpo --model nano ${data} --show-row 1`)).stdout).toContain(
    "Assistant:\n«Go away<|endoftext|>",
  );
  await succeed(`sft --model nano ${data} --max-steps 40 --lr 5e-3 --out sft`);
  const { stdout, stderr } = await succeed(
    `dpo --model sft ${data} --val-data same.csv --lora-r 4 --max-steps 3 --out dpo`,
  );
  expect(stderr).toMatch(/pairs.csv, line 3.*loss 0.6931/s);
  expect(stdout).toContain("eval_rewards/accuracies 1");
  expect(stdout).toMatch(/Before +After +Change\neval_loss +0.6931 +0.\d+ +-\d/);
  writeFileSync(join(cwd, "asked.csv"), "question,answer\nHi,Hello\nHi,Bye\n");
  const compared = await succeed("compare sft dpo asked.csv --reward exact --max-completion-length 8 --json");
  expect(JSON.parse(compared.stdout)).toMatchObject({
    task: "sft",
    metrics: [{ eval_greedy_reward: 0.5 }, { eval_greedy_reward: 0.5 }],
    answers: [{ completions: ["Hello", "Hello"], rewards: [1, 1] }, { rewards: [0, 0] }],
  });
  await succeed("export --model sft --adapter dpo --dtype bf16 --out merged");
  expect(readdirSync(join(cwd, "merged"))).toEqual(
    expect.arrayContaining(["chat_template.jinja", "config.json", "model.safetensors"]),
  );
  expect((await succeed("generate --model merged --chat --prompt Hi --temperature 0")).stdout).toBe("Hello");
});

test("grpo takes its reward from a module, which a resumed run must be given again", async () => {
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, "rows.csv"), "question,points\nHi,3\nBye,3\n");
  writeFileSync(join(cwd, "reward.mjs"), "export default async ({ row }) => Number(row.points);");
  writeFileSync(join(cwd, "broken.mjs"), "export const reward = () => 1;");
  const job = "grpo --model nano --train-data rows.csv --max-completion-length 2 --tune off --out run";

  const trained = await runner(cwd, `${job} --reward reward.mjs --max-steps 1`);
  expect(trained.code, trained.stderr).toBe(0);
  expect(JSON.parse(readFileSync(join(cwd, "run/metrics.jsonl"), "utf8"))).toMatchObject({ reward: 3 });
  const evaluated = await runner(cwd, "eval rows.csv --model run --reward reward.mjs");
  expect(JSON.parse(evaluated.stdout)).toMatchObject({ eval_reward: 3, eval_rows: 2 });
  expect((await runner(cwd, "grpo --resume run --max-steps 2")).stderr).toContain("give --reward again");
  expect((await runner(cwd, `${job} --reward broken.mjs`)).stderr).toContain("a function as its default export");
});
