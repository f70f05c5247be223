// `--help` gives an example and the flags that most runs need. `--help-all` gives every flag.

import { type Command, Help, type Option } from "commander";

const TRAINING = "trainData valData valSplit out resume batchSize epochs maxSteps lr precision gpus dryRun config";
const FINE_TUNING = `${TRAINING} model seqLen columns loraR`;

/** By command. `common` names the settings in its short help, which otherwise has all. */
const PAGES: Record<string, { example: string; common?: string }> = {
  runner: { example: "pretrain --train-data book.txt --out runs/book", common: "version config resume" },
  pretrain: {
    example: "pretrain --train-data book.txt --val-split 0.1 --max-steps 2000 --out runs/book",
    common: `${TRAINING} model tokenizer seqLen`,
  },
  sft: {
    example: "sft --model HuggingFaceTB/SmolLM2-135M-Instruct --train-data chats.jsonl --lora-r 16",
    common: FINE_TUNING,
  },
  dpo: {
    example: "dpo --model HuggingFaceTB/SmolLM2-135M-Instruct --train-data pairs.jsonl --lora-r 16",
    common: `${FINE_TUNING} beta lossType`,
  },
  kto: {
    example: "kto --model HuggingFaceTB/SmolLM2-135M-Instruct --train-data thumbs.jsonl --lora-r 16",
    common: `${FINE_TUNING} beta`,
  },
  grpo: {
    example: "grpo --model runs/sft --train-data questions.jsonl --reward exact",
    common: `${TRAINING} model loraR reward numGenerations maxCompletionLength temperature`,
  },
  asr: { example: "asr --train-data train.jsonl --val-data test.jsonl", common: `${TRAINING} model maxDuration` },
  run: { example: "run task.mjs --max-steps 100", common: TRAINING },
  status: { example: "status runs/book" },
  stop: { example: "stop runs/book" },
  generate: { example: 'generate --model runs/book --prompt "Once upon a time"' },
  chat: { example: "chat --model runs/tuned" },
  transcribe: { example: "transcribe --model runs/words clip.wav" },
  eval: { example: "eval held-out.txt --model runs/book" },
  compare: { example: "compare runs/sft runs/dpo test.jsonl --reward exact" },
  tokenize: { example: "tokenize book.txt --vocab-size 4096 --out book.bin" },
  export: { example: "export --model runs/tuned --out merged" },
  pack: { example: "pack runs/book --out book.zip" },
};

/** Call it once the program has all its commands and flags. */
export function addHelp(program: Command): Command {
  for (const command of [program, ...program.commands]) {
    const { example, common } = PAGES[command.name()] ?? {};
    let shown = common?.split(" ");
    const isShown = (option: Option): boolean =>
      !shown || option.long?.startsWith("--help") || shown.includes(option.attributeName());
    command.configureHelp({
      subcommandTerm: (each) => each.name(),
      visibleOptions: (each) => new Help().visibleOptions(each).filter(isShown),
      // A flag's other names are left to --help-all.
      optionDescription: (option) => (shown ? option.description.split(". Also --")[0] : option.description),
      formatHelp: (each, help) => formatHelp(each, help, example),
    });
    if (!common) continue;
    command.option("--help-all", "Prints every flag").on("option:help-all", () => {
      shown = undefined;
      command.help();
    });
  }
  return program;
}

/** Commander lists the commands last, where the flags would bury them. */
function formatHelp(command: Command, help: Help, example: string | undefined): string {
  const [usage, about, ...sections] = Help.prototype.formatHelp.call(help, command, help).trimEnd().split("\n\n");
  const commands = command.commands.length > 0 ? sections.splice(-1) : [];
  const examples = example ? [`Example:\n  npx runner ${example}`] : [];
  return `${[usage, about, ...examples, ...commands, ...sections].join("\n\n")}\n`;
}
