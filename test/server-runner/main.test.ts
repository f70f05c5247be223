// The commands that need no adapter.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { stopSignal } from "../../server-runner/launch/signals.ts";
import { runInChild } from "../support/child-process.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runner, SMALL, TEXT } from "./runner-process.ts";

function folderWithText(): string {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "a.txt"), TEXT);
  return folder;
}

test("prints the package's version, and help with the commands first", async () => {
  const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  expect(await runner(".", "--version")).toEqual({ code: 0, stdout: `${version}\n`, stderr: "" });
  const help = await runner(".", "--help-all");
  expect(help.code).toBe(0);
  expect(help.stdout).toMatch(
    /Commands:\n {2}pretrain.*\nData:\n {2}--train-data.*\nOptimizer:\n {2}--optimizer.*\n {2}--lr /s,
  );
});

test.each([
  ["pretrian", 'There is no command "pretrian". Did you mean "pretrain"?'],
  ["generate --promt x", "runner generate has no flag --promt. Did you mean --prompt?"],
  ["--seed 1 pretrain", "The command goes before the flags: runner pretrain [flags]."],
  ["pretrain --train-data missing.txt", "missing.txt: no such file or folder."],
  ["pretrain --train-data missing.txt --gpus 2 --detach", "missing.txt: no such file or folder."],
  ["--time-limit 90", '--time-limit must be a duration such as 90m, 2h or 1:30:00, not "90".'],
  ["status .", ". is not a run folder: it has no run.json."],
  ["stop", "Give one run folder: runner stop RUN."],
  ["tokenize a.txt --out a.txt", "--out must name the token file, which ends in .bin, not a.txt."],
])("runner %s exits with 2 and one message, and writes nothing", async (line, message) => {
  const folder = folderWithText();
  expect(await runner(folder, line)).toEqual({ code: 2, stdout: "", stderr: `Error: ${message}\n` });
  expect(readdirSync(folder)).toEqual(["a.txt"]);
});

test("--dry-run prints one JSON object, tells of skipped rows, and writes nothing", async () => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "a.jsonl"), `{"text": "${"x".repeat(32)}"}\n{"text": ""}\n`);
  writeFileSync(join(folder, "run.yaml"), "train_data: a.jsonl\nseq_len: 4\n");
  const { code, stdout, stderr } = await runner(folder, `--config run.yaml ${SMALL} --dry-run`);
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toEqual({
    rows: 2,
    skipped_rows: 1,
    truncated_rows: 0,
    tokens: 32,
    scored_tokens: 32,
    parameters: 98_624,
    trainable_parameters: 98_624,
    gpu_bytes: expect.any(Number),
    total_steps: 1,
    gpus: 1,
    tokens_per_step: 32,
    total_tokens: 32,
    checkpoint_bytes: expect.any(Number),
  });
  expect(stderr).toContain("a.jsonl, line 2");
  expect(readdirSync(folder).sort()).toEqual(["a.jsonl", "run.yaml"]);
});

test("tokenize writes the bytes of the text as ids", async () => {
  const folder = folderWithText();
  const { stdout } = await runner(folder, "tokenize a.txt --out a.bin --token-dtype u32");
  expect(JSON.parse(stdout)).toMatchObject({ tokens: TEXT.length, dtype: "u32" });
  expect(readFileSync(join(folder, "a.bin"))).toEqual(Buffer.from(Uint32Array.from(Buffer.from(TEXT)).buffer));
});

test("tokenize trains a tokenizer, and the command that it suggests works", async () => {
  const folder = folderWithText();
  const { stdout, stderr } = await runner(folder, "tokenize --train-data a.txt --out a.bin --vocab-size 270");
  const { tokens, ...rest } = JSON.parse(stdout);
  expect(rest).toEqual({ dtype: "u16", out: "a.bin", tokenizer: "a-tokenizer", vocab_size: 270, skipped_rows: 0 });
  expect(tokens).toBeLessThan(TEXT.length);
  const plan = await runner(folder, `${/runner (.*)/.exec(stderr)?.[1]} ${SMALL} --dry-run`);
  expect(JSON.parse(plan.stdout)).toMatchObject({ rows: Math.floor((tokens - 1) / 16), parameters: 98_624 + 14 * 64 });

  await runner(folder, "tokenize a.txt --out only --vocab-size 270");
  expect(readdirSync(folder).sort()).toEqual(["a-tokenizer", "a.bin", "a.txt", "only"]);
  expect(readdirSync(join(folder, "only"))).toContain("tokenizer.json");
});

test.each([
  ["--out pytorch_model.bin", "pytorch_model.bin"],
  ["--vocab-size 270 --out .", "tokenizer.json"],
])("tokenize %s overwrites nothing", async (flags, name) => {
  const folder = folderWithText();
  writeFileSync(join(folder, name), "mine");
  const { code, stderr } = await runner(folder, `tokenize a.txt ${flags}`);
  expect([code, readFileSync(join(folder, name), "utf8")]).toEqual([2, "mine"]);
  expect(stderr).toContain(`${name} already exists`);
});

test("a second Ctrl-C ends a process whose main thread is stuck in a pattern, and an echo does not", () => {
  const { signal, stdout } = runInChild(`
    import { spawn } from "node:child_process";
    (await import("./server-runner/launch/signals.ts")).stopSignal();
    const press = "kill -INT " + process.pid;
    const script = ["sleep 2", press, press, "sleep 1", "kill -0 " + process.pid + " && echo alive", press];
    spawn("sh", ["-c", script.join("; ")], { stdio: "inherit" });
    /(a+)+$/.test("a".repeat(60) + "b");
  `);
  expect([stdout, signal]).toEqual(["alive\n", "SIGINT"]);
});

test("a signal's echo is ignored, and a later signal is left to end the process", () => {
  const before = process.listeners("SIGINT");
  vi.useFakeTimers();
  const signal = stopSignal();
  const [stop] = process.listeners("SIGINT").slice(before.length);
  stop("SIGINT");
  stop("SIGTERM");
  expect([signal.reason.exitCode, process.listeners("SIGINT")]).toEqual([130, [...before, stop]]);
  vi.runAllTimers();
  vi.useRealTimers();
  expect(process.listeners("SIGINT")).toEqual(before);
});
