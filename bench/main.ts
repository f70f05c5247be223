// `npm run bench`: the figures of docs/benchmarks.md. Each command prints its own beside their targets, and fails if
// one is missed or if a result is wrong.

import { statSync } from "node:fs";
import { Command, InvalidArgumentError, Option } from "commander";
import { PRECISION_TARGETS, precisions, quantization } from "./accuracy.ts";
import { pythonWithTorch } from "./contenders/pytorch.ts";
import { CONTENDERS, compareProducts, compareTraining, hostTime } from "./contest.ts";
import { HOSTS } from "./drivers/compile.ts";
import { reportDrivers } from "./drivers/index.ts";
import { DRIVER_NAMES } from "./drivers/mesa.ts";
import { BenchError, type Figure, figureTable, isMet } from "./figures.ts";
import { growth, INPUTS } from "./growth.ts";
import { longRun, PLACES } from "./long-run.ts";
import { memory } from "./memory.ts";
import { resumeTime } from "./resume.ts";
import { samplingTime } from "./sampling.ts";
import { saveStall } from "./save-stall.ts";
import { type BatchShape, modelShape, REFERENCE } from "./workload.ts";

function parseShape(text: string): BatchShape {
  const match = /^([1-9]\d*)x([1-9]\d*)$/.exec(text);
  if (!match) throw new InvalidArgumentError("Write rows and tokens a row, as in 8x128 or 1x1024.");
  return { rows: Number(match[1]), length: Number(match[2]) };
}

function count(least: number, multipleOf = 1): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) % multipleOf === 0) return Number(text);
    const kind = multipleOf === 1 ? "a whole number" : `a multiple of ${multipleOf}`;
    throw new InvalidArgumentError(`Give ${kind}, at least ${least}.`);
  };
}

function file(path: string): string {
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return path;
  throw new InvalidArgumentError("There is no such file.");
}

function contenders(only: string[] | undefined): string[] {
  if (only || pythonWithTorch()) return only ?? CONTENDERS;
  console.error("PyTorch is left out, since it is not installed. `npm run test:parity` installs it.");
  return CONTENDERS.filter((name) => name !== "pytorch");
}

function report(figures: Figure[]): void {
  if (figures.length > 0) console.log(`\n${figureTable(figures)}\n`);
  if (!figures.every(isMet)) throw new BenchError("A target was missed.");
}

const program = new Command("npm run bench --");
const only = new Option("--only <NAMES...>", "the contenders to run; a target needs every peer").choices(CONTENDERS);

program
  .command("training", { isDefault: true })
  .description("tokens a second, against the peers")
  .addOption(
    new Option("--shape <ROWSxTOKENS>", "the batch of a step").argParser(parseShape).default(REFERENCE.shape, "8x128"),
  )
  .option("--width <N>", "the model's width", count(64, 64), REFERENCE.model.width)
  .option("--vocabulary <N>", "the model's vocabulary", count(256), REFERENCE.model.vocabulary)
  .option("--steps <N>", "steps to train; the first two are not timed, or of two the first", count(2), 12)
  .addOption(only)
  .action(async (given: { shape: BatchShape; width: number; vocabulary: number; steps: number; only?: string[] }) => {
    const workload = { model: modelShape(given.width, given.vocabulary), shape: given.shape };
    report(await compareTraining(contenders(given.only), workload, given.steps));
  });

program
  .command("matmul")
  .description("a square f32 product in each transpose, against the peers")
  .option("--size <N>", "the side of each matrix", count(2), 1024)
  .option("--repeats <N>", "timed runs of each product", count(1), 7)
  .addOption(only)
  .action(async ({ only, ...job }: { size: number; repeats: number; only?: string[] }) => {
    report(await compareProducts(contenders(only), job));
  });

program
  .command("host")
  .description("dispatches and host time a step, and host time to sample a token, on Dawn's null back end")
  .option("--steps <N>", "steps to submit", count(2), 1000)
  .action(async ({ steps }: { steps: number }) => report([...(await hostTime(steps)), await samplingTime(steps)]));

program
  .command("memory")
  .description("peak memory, and how it grows with the sequence and the token file")
  .action(() => report(memory()));

program
  .command("growth")
  .description("CPU time and memory to tokenize, train BPE and load pairs, with ten times the usual input")
  .addOption(new Option("--only <NAMES...>", "the kinds of input").choices(INPUTS).default(INPUTS, "all"))
  .action(({ only }: { only: string[] }) => report(growth(only)));

program
  .command("resume")
  .description("time to the first step and peak memory, of a first start on chats and of its resume")
  .option("--rows <N>", "the chats; memory is compared with a tenth as many", count(10, 10), 100_000)
  .action(({ rows }: { rows: number }) => report(resumeTime(rows)));

program
  .command("long-run")
  .description("how much memory a run gains, with evaluation, sampling and saves")
  .option("--steps <N>", "steps to train", count(1000, 250), 5000)
  .addOption(new Option("--only <NAMES...>", "where it runs").choices(PLACES).default(PLACES, "all"))
  .action(async ({ steps, only }: { steps: number; only: string[] }) => report(await longRun(steps, only)));

program
  .command("save")
  .description("how long a checkpoint of a full fine-tune stalls training")
  .option("--model <CONFIG>", "the model's config.json", file, "bench/models/smollm2-135m.json")
  .option("--checkout <FOLDER>", "the clone to measure, such as a git worktree of an earlier commit", ".")
  .action(async ({ model, checkout }: { model: string; checkout: string }) => report(await saveStall(model, checkout)));

program
  .command("drivers")
  .description("registers, spills and instructions on real GPUs' compilers, and the plans of large jobs")
  .addOption(new Option("--only <NAMES...>", "the drivers").choices(DRIVER_NAMES).default(DRIVER_NAMES, "all"))
  .addOption(
    new Option("--hosts <NAMES...>", "whose settings of Dawn to use").choices(HOSTS).default([...HOSTS], "both"),
  )
  .option("--kernels <TEXT>", "only the kernels with this in their names")
  .action(reportDrivers);

const NARROW = Object.keys(PRECISION_TARGETS);
program
  .command("precision")
  .description("validation loss in each precision, against f32")
  .argument("<TEXT>", "the text to train on, such as Tiny Shakespeare", file)
  .option("--steps <N>", "steps to train", count(1), 500)
  .addOption(new Option("--only <NAMES...>", "the precisions to run beside f32").choices(NARROW).default(NARROW, "all"))
  .action((text: string, { steps, only }: { steps: number; only: string[] }) => report(precisions(text, steps, only)));

program
  .command("quantize")
  .description("perplexity with int8 and 4-bit weights, against the stored ones")
  .argument("<TEXT>", "held-out text", file)
  .option("--model <MODEL>", "a folder or Hub id", "HuggingFaceTB/SmolLM2-135M")
  .option("--characters <N>", "how much of the text's start is scored", count(1), 9000)
  .action((text: string, { model, characters }: { model: string; characters: number }) =>
    report(quantization(model, text, characters)),
  );

await program.parseAsync().catch((error: unknown) => {
  if (error instanceof BenchError) program.error(error.message);
  throw error;
});
