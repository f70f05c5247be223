import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { expect, test } from "vitest";
import { BENCH_FLAGS } from "../../server-runner/cli/bench-command.ts";
import { EVAL_FLAGS } from "../../server-runner/cli/eval-command.ts";
import { failureOf } from "../../server-runner/cli/failure.ts";
import { addTrainFlags, readTrainSettings } from "../../server-runner/cli/foreign/translate.ts";
import { GENERATE_FLAGS } from "../../server-runner/cli/model-commands.ts";
import { buildProgram } from "../../server-runner/cli/program.ts";
import { TOKENIZE_FLAGS } from "../../server-runner/cli/tokenize-command.ts";
import { TRAIN_FLAGS } from "../../server-runner/cli/train-flags.ts";
import { recordingsIn, TRANSCRIBE_FLAGS } from "../../server-runner/cli/transcribe-command.ts";
import { withFlags } from "../../server-runner/cli/with-flags.ts";
import { PACK_FLAGS } from "../../server-runner/launch/run-zip.ts";
import { InputError } from "../../src/errors.ts";
import { MemoryStore } from "../../src/io/index.ts";
import { describeOptions, EXPORT_SCHEMA, flagOf } from "../../src/runs/index.ts";
import { writeWav } from "../../src/speech/audio/audio.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

async function settingsOf(line: string, config?: string | Uint8Array): Promise<object> {
  const words = line.split(" ").filter(Boolean);
  if (config !== undefined) {
    const path = join(temporaryFolder(), "run.yaml");
    writeFileSync(path, config);
    words.unshift("--config", path);
  }
  const command = new Command("runner").allowExcessArguments().configureOutput({ outputError: () => {} });
  return (await readTrainSettings(addTrainFlags(command).parse(words, { from: "user" }))).settings;
}

test("the flags, their aliases and their defaults stay as they are", async () => {
  const schemas = {
    train: TRAIN_FLAGS,
    generate: GENERATE_FLAGS,
    transcribe: TRANSCRIBE_FLAGS,
    eval: EVAL_FLAGS,
    tokenize: TOKENIZE_FLAGS,
    export: EXPORT_SCHEMA,
    pack: PACK_FLAGS,
    bench: BENCH_FLAGS,
  };
  const lines = Object.entries(schemas).flatMap(([command, schema]) =>
    describeOptions(schema).map(({ key, aliases, placeholder, default: fallback }) => {
      const names = [flagOf(key), ...aliases.map((alias) => `--${alias}`)].join(", ");
      return `${command} ${names} ${placeholder}${fallback === undefined ? "" : ` = ${JSON.stringify(fallback)}`}\n`;
    }),
  );
  await expect(lines.join("")).toMatchFileSnapshot("flags.snapshot.txt");
});

test.each(["runner", "pretrain", "sft", "dpo", "kto", "grpo", "asr", "run", "generate", "eval", "compare"])(
  "the help of %s fits two screens, and begins with an example whose flags it lists",
  (name) => {
    const program = buildProgram();
    const [help, ...others] = [program, ...program.commands]
      .sort((a, b) => Number(b.name() === name) - Number(a.name() === name))
      .map((command) => command.helpInformation());
    expect(help.split("\n").length).toBeLessThan(80);
    const [example] = help.split("\n\n").filter((part) => part.startsWith("Example:"));
    for (const flag of example.match(/--[\w-]+/g) ?? [])
      expect(name === "runner" ? others[0] : help).toContain(`  ${flag} <`);
  },
);

test.each([
  ["", {}],
  ["--max-steps 3 --seq_len=8", { maxSteps: 3, seqLen: 8 }],
  ["--learning_rate 1e-4 --output-dir x", { lr: 1e-4, out: "x" }],
  ["--noam-d-model 512", { noamDModel: 512 }],
  ["--max-steps 1 --max_steps 2", { maxSteps: 2 }],
  ["--document-mask --shuffle False --load_best=true", { documentMask: true, shuffle: false, loadBest: true }],
  ["--train-data a b --seed 1 --train_manifest=c,d", { trainData: ["a", "b", "c,d"], seed: 1 }],
  ["--sample-prompt --max_steps", { samplePrompt: "--max_steps" }],
])("reads the flags %j", async (line, settings) => {
  expect(await settingsOf(line)).toEqual(settings);
});

test.each([
  ["", "max-steps: 3\nshuffle: no\nout: 007\nseed:\n", { maxSteps: 3, shuffle: false, out: "007" }],
  ["", '{\n\t"lr": 1e-4,\n\t"trainData": ["a"], "seed": null\n}', { lr: 1e-4, trainData: ["a"] }],
  ["", Buffer.from("\uFEFFout: é\r\ndry_run: true\r\n", "utf16le"), { out: "é", dryRun: true }],
  ["--lr 2 --train-data b", "learning_rate: 1\ntrain_data: [a]\nseed: 4", { lr: 2, trainData: ["b"], seed: 4 }],
  ["", "noam_d_model: 512\nMAX_STEPS: 3", { noamDModel: 512, maxSteps: 3 }],
  ["--epochs 2 --val-data v", "max_steps: 9\nval_split: 0.1", { epochs: 2, valData: ["v"] }],
])("reads the flags %j over a config file", async (line, config, settings) => {
  expect(await settingsOf(line, config)).toEqual(settings);
});

test.each([
  ["--max-step 3", undefined, "has no flag --max-step. Did you mean --max-steps?"],
  ["--learning_rat=1", undefined, "Did you mean --learning_rate?"],
  ["--lr 1 --learning_rate 2", undefined, "--lr is set twice, by --lr 1 and by --learning_rate 2."],
  ["--zzzz", undefined, "See runner --help."],
  ["--lr", undefined, "--lr needs a value."],
  ["--out --dry-run", undefined, "--out needs a value."],
  ["--lr fast", undefined, '--lr must be a number from 0 up, not "fast".'],
  ["--time-limit soon", undefined, "--time-limit must be a duration"],
  ["--seed 1 stray", undefined, '"stray" belongs to no flag.'],
  ["--config missing.yaml", undefined, "missing.yaml: cannot read"],
  ["", "max_step: 3", 'run.yaml: There is no setting "max_step". Did you mean "max_steps"?'],
  ["", "lr: 1\nlearning_rate: 2", "--lr is set twice"],
  ["", "lr: 1\nlr: 2", "run.yaml, line 2: not valid YAML or JSON."],
  ["", "lr:\u00a01\nseed: 2", "line 1: not valid YAML or JSON. The line has a no-break space."],
  ["", '// mine\n{\n"lr": 1\n}', "A comment starts with #."],
  ["", "train_data: *.txt", "Put a glob in quotes."],
  ["", "# nothing\n", "holds no settings"],
])("refuses the flags %j with the config %j", async (line, config, message) => {
  const settings = settingsOf(line, config);
  await expect(settings).rejects.toThrow(InputError);
  await expect(settings).rejects.toThrow(message);
});

test.each([
  ["asr", "--epochs", "20"],
  ["asr", "--best-metric", "eval_wer"],
  ["asr", "--model", "conformer-tiny"],
  ["pretrain", "--epochs", "1"],
])("the help of %s gives its own default for %s", (name, flag, value) => {
  const { options = [] } = buildProgram().commands.find((command) => command.name() === name) ?? {};
  expect(options.find(({ long }) => long === flag)?.description).toMatch(new RegExp(`Default: ${value}(\\.|$)`));
});

test.each([
  ["Give `valData` or `valSplit`.", "Give --val-data or --val-split."],
  ["Use `zero: 3`, or `columns: chosen=good,rejected=bad`.", "Use --zero 3, or --columns chosen=good,rejected=bad."],
  ["Leave out `head`, `adapter`, `dtype` and `topK`.", "Leave out --head, --adapter, --dtype and --top-k."],
  ["The row has `answer`, `name: x` and `constructor`.", "The row has `answer`, `name: x` and `constructor`."],
])("the library's error %j is printed with flags", (message, printed) => {
  expect(failureOf(new InputError(message)).text).toBe(`Error: ${printed}`);
});

test("a flag's value is quoted for the shell", () => {
  expect(withFlags("`resume: my run`")).toMatch(/^--resume ['"]my run['"]$/);
});

test("no help text names an option as code would", () => {
  const options = buildProgram().commands.flatMap((command) => command.options);
  expect(options.map(({ description }) => description).filter((text) => /`\w+(: .*)?`/.test(text))).toEqual([]);
});

test("transcribe takes files, folders and globs, in the order given", async () => {
  const store = new MemoryStore();
  for (const name of ["b.wav", "a.WAV"]) await store.write(`clips/${name}`, writeWav(new Float32Array(8), 8000));
  await store.write("clips/rows.jsonl", "{}");
  const [a, b] = ["clips/a.WAV", "clips/b.wav"];
  expect(await recordingsIn(store, [b, "clips", "clips/b*"])).toEqual([b, a, b, b]);
  await expect(recordingsIn(store, ["clips/r*"])).rejects.toThrow("clips/r* has no WAV, FLAC, MP3 or Ogg file.");
  await expect(recordingsIn(store, ["clips/rows.jsonl"])).rejects.toThrow("runner eval --task asr");
});
