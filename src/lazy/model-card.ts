// The model card: README.md in final/, with the metadata that the Hugging Face Hub reads.
//
// A card is made to be published. So it shows only the settings that are listed here, and of a path or a URL only the
// file's name. It has no date or timing, and nothing that may change when a run resumes, such as the number of GPUs.

type Metrics = Readonly<Record<string, number>>;
type Row = readonly string[];

/** The part of the host's store that is read here. */
interface Store {
  kind(path: string): Promise<string | undefined>;
  open(path: string): Promise<{ size: number; read(start: number, length: number): Promise<Uint8Array> }>;
}

export interface FinishedRun {
  /** Of run.json. */
  readonly record: {
    readonly config: Record<string, unknown>;
    readonly copied_from?: Record<string, string[]>;
    readonly commits?: Record<string, string>;
    readonly own_task?: string;
    readonly total_steps: number;
    readonly rows_per_step: number;
    readonly initial_metrics?: Metrics;
  };
  /** Where a LoRA adapter's base model is. */
  readonly base: string;
  /** Those of metrics.jsonl. */
  readonly lines: readonly Metrics[];
  /** The evaluation of the weights in final/. */
  readonly chosen?: { readonly step: number; readonly metrics: Metrics };
}

const FILE = "README.md";
const HUB_DATA = /^hf:\/\/datasets\/([^/@]+\/[^/@]+)(?:@[^/]+)?/;

const SETTINGS = `optimizer lr schedule warmup_steps warmup_ratio min_lr adam_beta1 adam_beta2 adam_eps weight_decay
  grad_clip dropout precision seed seq_len val_split lora_r lora_alpha lora_dropout lora_targets lora_rslora quantize`;
const TASK_SETTINGS: Record<string, string> = {
  pretrain: "document_mask",
  dpo: "loss_type beta label_smoothing",
  kto: "beta desirable_weight undesirable_weight",
  grpo: "loss_type beta num_generations max_completion_length temperature num_iterations epsilon scale_rewards",
  asr: "min_duration max_duration spec_augment ctc_weight",
};

/** Adds the card to the `files` that will replace `folder`, unless the user has written or edited the one that is there. */
export async function addModelCard(
  store: Store,
  folder: string,
  files: Record<string, unknown>,
  run: FinishedRun,
): Promise<void> {
  const path = `${folder}/${FILE}`;
  if ((await store.kind(path)) === "file") {
    const file = await store.open(path);
    const text = new TextDecoder().decode(await file.read(0, file.size));
    if (text !== (await withChecksum(text.replace(/<!--.*-->\n$/, "")))) return;
  }
  files[FILE] = await withChecksum(cardOf(run, Object.keys(files)));
}

async function withChecksum(card: string): Promise<string> {
  const digest = new DataView(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(card)));
  return `${card}<!-- shadergrad rewrites this card with the model, until it is edited. ${digest.getUint32(0).toString(16)} -->\n`;
}

function cardOf(run: FinishedRun, files: readonly string[]): string {
  const { config, copied_from, commits = {}, own_task, total_steps, rows_per_step } = run.record;
  const given = (key: string): string[] => [copied_from?.[key] ?? config[key] ?? []].flat().map(String);
  const task = own_task ? undefined : String(config.task);
  const isAdapter = files.includes("adapter_config.json");
  const isText = task !== "asr" && (isAdapter || files.includes("generation_config.json"));
  // Only what was read from the Hub has a commit: a local folder may look like a Hub id.
  const commitOf = (name: string): string | undefined =>
    Object.hasOwn(commits, name) && !name.includes("://") ? commits[name] : undefined;
  const baseId = [run.base, ...given("model")].find(commitOf);
  const idOf = (name: string): string => name.replace(/@.*/s, "");

  function describe(name: string): string {
    const [repository, dataset] = HUB_DATA.exec(name) ?? [];
    const commit = commitOf(repository ? decodeURIComponent(repository.slice("hf://".length)) : name);
    const shown = dataset ? dataset + name.slice(repository?.length) : commit ? idOf(name) : fileName(name);
    return code(shown) + (commit ? ` at commit ${code(commit)}` : "");
  }
  const inputs = Object.entries({
    "Base model": baseId ? [baseId] : given("model"),
    "Initial adapter": given("adapter"),
    "Reference model": given("ref_model"),
    "Training data": given("train_data"),
    Subset: given("dataset_config"),
    "Validation data": given("val_data"),
  }).flatMap(([label, names]) => {
    const more = names.length > 10 ? ` and ${names.length - 10} more` : "";
    return names.length > 0 ? `- ${label}: ${names.slice(0, 10).map(describe).join(", ")}${more}` : [];
  });

  const datasets = [...new Set(given("train_data").flatMap((name) => HUB_DATA.exec(name)?.[1] ?? []))];
  const metadata = {
    base_model: baseId && idOf(baseId),
    library_name: isAdapter ? "peft" : isText || task === "asr" ? "transformers" : "shadergrad",
    pipeline_tag: task === "asr" ? "automatic-speech-recognition" : isText ? "text-generation" : undefined,
    datasets: datasets.length > 0 ? datasets : undefined,
    tags: ["shadergrad", task ?? [], isAdapter ? "lora" : []].flat(),
  };
  const settings = `${SETTINGS} ${TASK_SETTINGS[task ?? ""] ?? ""}`.trim().split(/\s+/);
  const values = { total_steps, rows_per_step, ...Object.fromEntries(settings.map((key) => [key, config[key]])) };
  const defined = (all: object): [string, unknown][] =>
    Object.entries(all).filter(([, value]) => value !== undefined && value !== null);
  return [
    // JSON is YAML, and quotes what YAML would take for syntax.
    ["---", ...defined(metadata).map(([key, value]) => `${key}: ${JSON.stringify(value)}`), "---"].join("\n"),
    `# ${isAdapter ? "A LoRA adapter" : task === "asr" ? "A speech recogniser" : "A model"} trained with shadergrad`,
    [`- Task: ${code(task ?? fileName(own_task ?? ""))}`, ...inputs].join("\n"),
    "## Results",
    ...results(run),
    "## Settings",
    table(
      ["Setting", "Value"],
      defined(values).map(([key, value]) => [key, cell(String(value))]),
    ),
    "",
  ].join("\n\n");
}

function results({ lines, chosen, record }: FinishedRun): string[] {
  const step = chosen?.step ?? record.total_steps;
  const figure = (value?: number): string => (value === undefined ? "" : String(Number(value.toPrecision(4))));
  if (!chosen) {
    const loss = lines.find((line) => line.step === step && "loss" in line)?.loss;
    return [
      "The run had no validation data.",
      loss === undefined ? [] : `The training loss at step ${step} was ${figure(loss)}.`,
    ].flat();
  }
  const before = record.initial_metrics;
  const columns = before ? [before, chosen.metrics] : [chosen.metrics];
  const rows = Object.keys(chosen.metrics).map((name) => [cell(name), ...columns.map((all) => figure(all[name]))]);
  return ["On the validation data:", table(["Metric", ...(before ? ["Before"] : []), `After step ${step}`], rows)];
}

/** The last part of a path. That of a URL may be a token, unless it has a file's extension. */
function fileName(path: string): string {
  const isUrl = /^https?:\/\//i.test(path);
  const inner = isUrl ? new URL(path).pathname : path.replace(/([/\\]final)?[/\\]*$/, "");
  const name = inner.replace(/^.*[/\\]/s, "");
  return isUrl && !/^[^;]+\.[a-z]{2,7}$/i.test(name) ? "a URL" : name;
}

/** A code span, in which Markdown and HTML are plain text. Nothing in it can end the span or the line. */
function code(text: string): string {
  const line = text.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ");
  const fence = "`".repeat(1 + Math.max(0, ...(line.match(/`+/g) ?? []).map(({ length }) => length)));
  return fence.length > 1 ? `${fence} ${line} ${fence}` : `\`${line || " "}\``;
}

function cell(text: string): string {
  return code(text.replace(/\\*\|/g, "\\|"));
}

function table(header: Row, rows: readonly Row[]): string {
  return [header, header.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |`).join("\n");
}
