import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { expect, onTestFinished, test, vi } from "vitest";
import { FOREIGN_SETTINGS } from "../../server-runner/cli/foreign/table.ts";
import { addTrainFlags, readTrainSettings } from "../../server-runner/cli/foreign/translate.ts";
import { buildProgram } from "../../server-runner/cli/program.ts";
import { trainSettingsOf } from "../../server-runner/cli/train-command.ts";
import { stepsBetween } from "../../src/runs/index.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

vi.mock("../../server-runner/devices/claim.ts", async (original) => ({
  ...(await original<object>()),
  countGpus: async () => 3,
}));

/** FILE in the line stands for a file with this text. */
function parsed(line: string, text = ""): Command {
  const path = join(temporaryFolder(), "file.yaml");
  writeFileSync(path, text);
  const words = line.split(/\s+/).map((word) => word.replace("FILE", path));
  return addTrainFlags(new Command("runner").allowExcessArguments()).parse(words, { from: "user" });
}

const read = (line: string, text?: string) => readTrainSettings(parsed(line, text));
const LORA = { loraR: 16, loraAlpha: 32, loraDropout: 0.05, loraTargets: ["q_proj", "v_proj"] };

test.each([
  ["--bf16", { precision: "bf16" }],
  ["--bf16 False --fp16 True", { precision: "f16" }],
  ["--precision 16-mixed", { precision: "f16" }],
  ["--precision bf16-mixed --bf16", { precision: "bf16" }],
  ["--use_peft", LORA],
  ["--use-peft --lora_r 64 --load_in_4bit", { ...LORA, loraR: 64, quantize: "int4" }],
  ["--use_peft --adapter a", { adapter: "a" }],
  ["--lora_target_modules q_proj k_proj,o_proj --seed 1", { loraTargets: ["q_proj", "k_proj", "o_proj"], seed: 1 }],
  ["--model_path a/b --model_revision v1 --checkpoint_dir=c", { model: "a/b@v1", out: "c" }],
  ["--dataset_name a/b --model_max_length 64", { trainData: ["a/b"], seqLen: 64 }],
  ["--warmup_steps 0.1 --save_steps 0.25 --eval_steps 5", { warmupRatio: 0.1, saveEvery: 0.25, evalEvery: 5 }],
  ["--max_steps -1 --max_length None --eval_steps None --resume_from_checkpoint True", { resume: "auto" }],
  ["--save_total_limit 3", { keepLast: 3, keepBest: 0 }],
  ["--save_total_limit 3 --load_best_model_at_end", { keepLast: 2, keepBest: 1, loadBest: true }],
  ["--save_total_limit -1", { keepLast: 1e6, keepBest: 0 }],
  ["--eval_strategy steps --logging_steps 25 --save_strategy no", { evalEvery: 25, logEvery: 25, saveEvery: 0 }],
  ["--eval_strategy steps --eval_steps 7 --save_strategy epoch", { evalEvery: 7, saveEvery: "epoch" }],
  ["--metric_for_best_model loss --greater_is_better False", { bestMetric: "eval_loss" }],
  ["--early_stopping_patience 2 --save_top_k 4 --max_epochs 5", { patience: 2, keepBest: 4, epochs: 5 }],
  ["--accumulate_grad_batches 4 --val_check_interval 100", { gradAccum: 4, evalEvery: 25 }],
  ["--gradient_clip_val None --strategy deepspeed_stage_3", { gradClip: 0, zero: 3 }],
  ["--nproc_per_node=8 --nnodes 2 --hostfile h", { gpus: 16, hostfile: "h" }],
  ['--lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs {"min_lr":1e-6}', { schedule: "cosine", minLr: 1e-6 }],
  ["--train-data lang=en/a.csv b=c trainer.max_epochs=5", { trainData: ["lang=en/a.csv", "b=c"], epochs: 5 }],
  ["--dry-run ++model.optim.betas=[0.8,0.98]", { dryRun: true, adamBeta1: 0.8, adamBeta2: 0.98 }],
  ["trainer.devices=[2,3] trainer.max_time=01:02:30:00", { gpus: 2, devices: ["2", "3"], timeLimit: "26:30:00" }],
  ["--nproc-per-node gpu", { gpus: 3 }],
  ["--sample-prompt model.x=1", { samplePrompt: "model.x=1" }],
])("%s", async (line, settings) => {
  expect(await read(line)).toEqual({ settings, ignored: [] });
});

test("a DeepSpeed config gives its stage, and leaves its autos to the flags", async () => {
  const config = {
    bf16: { enabled: "auto" },
    zero_optimization: { stage: 2, overlap_comm: true },
    gradient_accumulation_steps: 4,
    train_batch_size: "auto",
  };
  expect(await read("--deepspeed FILE --fp16", JSON.stringify(config))).toEqual({
    settings: { zero: 2, gradAccum: 4, precision: "f16" },
    ignored: ["deepspeed.zero_optimization.overlap_comm"],
  });
  await expect(read("--deepspeed FILE --zero 3", JSON.stringify(config))).rejects.toThrow("--zero is set twice");
});

test("NeMo's YAML is read by its nested keys, under Hydra's overrides", async () => {
  const yaml = `
name: words
init_from_nemo_model: null
model:
  sample_rate: 16000
  train_ds: { manifest_filepath: "???", sample_rate: "\${model.sample_rate}", batch_size: 16, num_workers: 8 }
  optim: { name: adamw, lr: 1e-4, sched: { name: CosineAnnealing, warmup_steps: 50, warmup_ratio: null } }
trainer: { devices: -1, max_epochs: 50, max_steps: -1, val_check_interval: 1.0, precision: 32 }
exp_manager: { exp_dir: runs, name: "\${name}", checkpoint_callback_params: { monitor: val_wer, mode: min } }`;
  const line = "--config FILE +init_from_nemo_model=a.nemo model.train_ds.manifest_filepath=a.json,b.json";
  const { settings, ignored } = await read(`${line} trainer.devices=2 trainer.max_epochs=3`, yaml);
  expect(settings).toEqual({
    ...{ model: "a.nemo", trainData: ["a.json", "b.json"], gpus: 2, epochs: 3, batchSize: 16, precision: "f32" },
    ...{ optimizer: "adamw", lr: 1e-4, schedule: "cosine", warmupSteps: 50, evalEvery: "epoch" },
    ...{ out: join("runs", "words"), bestMetric: "eval_wer" },
  });
  expect(ignored).toContain("model.train_ds.num_workers");
  expect((await read(line, yaml)).settings).toMatchObject({ gpus: 3, epochs: 50 });
});

test.each([
  ["--fp16", "bf16: true", { precision: "f16" }],
  ["--bf16 false", "precision: bf16", {}],
  ["--keep-last 5", "save_total_limit: 2", { keepLast: 5 }],
  ["--max-steps 9", "max_epochs: 2", { maxSteps: 9 }],
  ["--max_steps -1", "max_steps: 2", {}],
  ["--lora_r 8", "use_peft: True", { ...LORA, loraR: 8 }],
  ["--packing false", "packing: true\ncolumns: { chosen: good }", { columns: { chosen: "good" } }],
])("the flags %s win over the file %j", async (line, text, settings) => {
  expect((await read(`--config FILE ${line}`, text)).settings).toEqual(settings);
});

test.each([
  ["--bf16 --fp16", "--precision is set twice, by --bf16 and by --fp16."],
  ["--precision bf16 --bf16 False", "--precision is set twice"],
  ["--load_in_4bit --load_in_8bit", "--quantize is set twice"],
  ["--eval_strategy epoch --eval_steps 50", "--eval-every is set twice"],
  ["--warmup_steps 0.1 --warmup_ratio 0.2", "--warmup-ratio is set twice"],
  ["--use_peft False --lora_r 8", "It turns LoRA off"],
  ["--max_epochs 2 --max_steps 9", "whichever is first"],
  ["--max_epochs 2 --devices 4", "It is a count in Lightning"],
  ["--greater_is_better True", "says the opposite"],
  ["--nnodes 2 --nproc_per_node 8", "--hostfile"],
  ["--precision bf16-true", /^--precision must be one of/],
  ["--bf16 maybe", "--bf16 maybe: It must be true or false."],
  ["--save_steps 1.5", "--save-every must be a number of steps"],
  ["--report_to mlflow", "one or more of wandb, trackio, tensorboard, none"],
  ["--deepspeed missing.json", "missing.json: cannot read"],
  ["--token hf_secret", /^--token: Set HF_TOKEN[^_]*$/],
])("%s is refused", (line, message) => expect(read(line)).rejects.toThrow(message));

test.each([
  ["--report_to wandb tensorboard --run_name a", "", { reportTo: ["wandb", "tensorboard"], runName: "a" }],
  ["--report_to wandb --log_completions False", "", { reportTo: ["wandb"], logCompletions: false }],
  ["--report-to WandB,trackio", "", { reportTo: ["wandb", "trackio"] }],
  ["--report-to none --config FILE", "report_to: wandb\nrun_name: 7", { reportTo: ["none"], runName: "7" }],
  ["--config FILE", "report_to: []\nrun_name: null", { reportTo: [] }],
])("%s %j says where to report", async (line, file, settings) => {
  expect((await readTrainSettings(parsed(line, file))).settings).toEqual(settings);
});

test("all that cannot be used is reported in one message", async () => {
  const line =
    "--report_to tensorboard wandb --push_to_hub --use_pefft --lr fast --config FILE --use_dora --num_workers 2";
  const command = parsed(line, "packing: true\nzzzz: 1");
  const { message } = await readTrainSettings(command).catch((error) => error);
  expect(message.replaceAll(command.opts().config, "FILE").split("\n  ")).toEqual([
    "These settings cannot be used:",
    '--lr must be a number from 0 up, not "fast".',
    "--push_to_hub: Upload the run's final/ with `hf upload`.",
    "runner has no flag --use_pefft. Did you mean --use_peft?",
    "--use_dora: Use plain LoRA, or --lora-rslora.",
    "packing (FILE): Rows are always packed, but --batch-size counts rows. Raise that.",
    'FILE: There is no setting "zzzz".',
  ]);
});

test.each([
  ["0", 1],
  ["1", 0],
])("what has no effect is listed by rank %s %i times", async (rank, times) => {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  vi.stubEnv("SLURM_PROCID", rank).stubEnv("SLURM_STEP_NUM_TASKS", "2");
  onTestFinished(() => void vi.unstubAllEnvs().restoreAllMocks());
  const line = "--dataloader_num_workers 4 --log_level info --no_remove_unused_columns --packing False";
  expect(await trainSettingsOf(parsed(line))).toEqual({});
  const note = "Note: No effect here: --dataloader_num_workers, --log_level, --no_remove_unused_columns, --packing.\n";
  expect(write.mock.calls).toEqual(Array(times).fill([note]));
});

test("a command that does not train takes Hydra's syntax as text", () => {
  const words = ["--prompt", "model.x=1"];
  expect(buildProgram().parseOptions(["generate", ...words]).unknown).toEqual(words);
});

test("no name has two rows", () => {
  const names = FOREIGN_SETTINGS.flatMap((row) => row.names);
  expect(names.filter((name, index) => names.indexOf(name) !== index)).toEqual([]);
});

test("a share of the run rounds up, as in transformers", () => {
  expect([0, 0.25, 1, "epoch" as const].map((every) => stepsBetween(every, 7, 10))).toEqual([0, 3, 1, 7]);
});
