// A run's events as text: the opening summary, a progress bar or plain lines, samples, and the closing summary.

import type { Progress } from "../../src/io/index.ts";
import type { TrainEvent } from "../../src/runs/index.ts";
import { byteSize, counted, duration, grouped, metricsTable, metricsText } from "../cli/figures.ts";
import { print, printable, record, showStatus, statusWidth, tell } from "../cli/terminal.ts";
import type { Layout, ReportedEvent, RunReporter } from "./reporter.ts";

type EventOf<T extends TrainEvent["type"]> = Extract<TrainEvent, { type: T }>;

const SHARDED = [
  "nothing",
  "optimizer state",
  "optimizer state and gradients",
  "optimizer state, gradients and weights",
];

const ENDINGS: Record<EventOf<"end">["status"], string> = {
  finished: "Finished at step",
  "stopped-early": "Stopped early, for lack of improvement, at step",
  cancelled: "Stopped at step",
  "already-finished": "Already finished at step",
};

const FORMS = {
  chat: "chats, through the chat template",
  plain: "plain text. --chat sends prompts through the chat template",
  mixed: "chats and plain text. --chat sends all through the chat template",
};

/** Characters of a logged prompt or completion. */
const SHOWN_LENGTH = 200;
const REDRAW_MS = 100;
const RETELL_MS = 30_000;
const [NARROWEST_BAR, WIDEST_BAR] = [8, 40];

/** A terminal gets a percentage in place. Anything else gets a line at the start, and then one now and then. */
export function progressShower(): (progress: Progress) => void {
  let told = { what: "", at: 0 };
  return ({ what, done, total }) => {
    const line = `${what}: ${Math.floor((100 * done) / Math.max(1, total))}%`;
    if (statusWidth() > 0) showStatus(printable(line));
    else if (what !== told.what || performance.now() - told.at > RETELL_MS) {
      told = { what, at: performance.now() };
      tell(line);
    }
  };
}

export class TerminalReporter implements RunReporter {
  readonly #prepare = progressShower();
  #totalSteps = 0;
  #unit = "token";
  #logged: EventOf<"step"> | undefined;
  #drawnAt = Number.NEGATIVE_INFINITY;

  report(event: ReportedEvent): void {
    if (event.type === "preparing") this.#prepare(event);
    if (event.type === "start") [this.#totalSteps, this.#unit] = [event.plan.totalSteps, event.unit ?? "token"];
    if (event.type === "step") this.#logged = event;
    if (event.type === "end") showStatus("");
    const text = this.#textOf(event);
    const routine = event.type === "step" || event.type === "checkpoint" || event.type === "completions";
    if (text && (event.type === "sample" || event.type === "profile" || event.type === "end")) print(text);
    else if (text) (routine && statusWidth() > 0 ? record : tell)(text);
    if (event.type === "start" || event.type === "step") this.#draw(event.step);
    if (event.type === "progress" && performance.now() - this.#drawnAt > REDRAW_MS) this.#draw(event.step);
  }

  #draw(step: number): void {
    this.#drawnAt = performance.now();
    showStatus(progressBar(step, this.#totalSteps, this.#logged, statusWidth(), this.#unit));
  }

  #textOf(event: ReportedEvent): string | undefined {
    const at = (step: number): string => `step ${step}/${this.#totalSteps}`;
    switch (event.type) {
      case "start":
        return opening(event);
      case "note":
        return `Note: ${event.message}`;
      case "step": {
        const { tokens_per_second: speed, ...metrics } = event.metrics;
        return `${at(event.step)}  ${metricsText(metrics)}  ${grouped(speed)} ${this.#unit}s/s  ${duration(event.secondsLeft)} left`;
      }
      case "initial-eval":
      case "eval":
        return `${at(event.step)}  ${metricsText(event.metrics)}`;
      case "checkpoint":
        return `${at(event.step)}  saved ${event.path}`;
      case "sample":
        return `\nSample at step ${event.step}:\n${event.prompt}${event.text}\n`;
      case "completions":
        return groupText(event.groups[0]);
      case "profile":
        return `\n${event.table}\n\nThe trace is ${event.path}. Perfetto opens it: https://ui.perfetto.dev\n`;
      case "end":
        return closing(event);
      default:
        return undefined;
    }
  }
}

/** A prompt's end, with its best and its worst completion. Each is quoted, and so takes one line. */
export function groupText({ prompt, completions }: EventOf<"completions">["groups"][number]): string {
  const ranked = completions.toSorted((a, b) => b.reward - a.reward);
  const lines = [ranked[0], ranked[ranked.length - 1]].map(({ text, reward }) => {
    const shown = text.length > SHOWN_LENGTH ? `${text.slice(0, SHOWN_LENGTH)}…` : text;
    return `  reward ${Number(reward.toPrecision(4))}  ${JSON.stringify(shown)}`;
  });
  const end = prompt.length > SHOWN_LENGTH ? `…${prompt.slice(-SHOWN_LENGTH)}` : prompt;
  return [`  prompt    ${JSON.stringify(end)}`, ...lines].join("\n");
}

function opening({
  model,
  adapter,
  software,
  out,
  step,
  plan,
  ranks,
  transport,
  zero,
  ...start
}: EventOf<"start"> & Layout): string {
  const unit = start.unit ?? "token";
  const several = ranks.length > 1;
  const places = ranks.map(({ host, name, index, uuid, software }, rank) => {
    const gpu = software ? "the software adapter" : `GPU ${index}, ${name}${uuid ? `, ${uuid}` : ""}`;
    return [`Rank ${rank}`, `${host}, ${gpu}`];
  });
  const trained = plan.trainableParameters < plan.parameters ? `, ${grouped(plan.trainableParameters)} trained` : "";
  const targets = plan.scoredTokens < plan.tokens ? `, ${grouped(plan.scoredTokens)} of them targets` : "";
  return table({
    Model: `${model}, ${counted(plan.parameters, "parameter")}${trained}`,
    Data: {
      token: `${counted(plan.tokens, "token")} in ${counted(plan.rows, "row")}${targets}`,
      frame: `${counted(plan.tokens, "frame")} in ${counted(plan.rows, "clip")}`,
      row: counted(plan.rows, "row"),
    }[unit],
    Form: plan.form && FORMS[plan.form],
    Adapter: adapter,
    "": software ? "This is a software adapter. It runs on the CPU, and is slow." : undefined,
    "Tensor cores": start.tensorCores,
    Ranks: several ? `${ranks.length}, transport: ${transport}` : undefined,
    ...Object.fromEntries(places),
    ZeRO: several ? `stage ${zero}, which shards ${SHARDED[zero]}` : undefined,
    Plan: `${counted(plan.totalSteps, "step")}, ${byteSize(plan.gpuBytes)} of GPU memory${several ? " a rank" : ""}`,
    [{ token: "Tokens", frame: "Frames", row: "Rows" }[unit]]:
      `${grouped(plan.tokensPerStep)} a step, ${grouped(plan.totalTokens)} in all`,
    Folder: step > 0 ? `${out}, resuming from step ${step}` : out,
  });
}

function closing({ status, step, seconds, checkpoint, model, metrics, initialMetrics }: EventOf<"end">): string {
  const extend =
    status === "already-finished" ? ". To train on, raise --max-steps, or --patience if it stopped early." : undefined;
  const summary = table({
    Status: `${ENDINGS[status]} ${step}${extend ?? ""}`,
    Duration: duration(seconds),
    Checkpoint: checkpoint,
    Exported: model,
    Evaluation: metrics && metricsText(metrics),
  });
  if (!metrics || !initialMetrics) return summary;
  return `${summary}\n\n${metricsTable(["Before", "After"], [initialMetrics, metrics])}`;
}

export function table(rows: Record<string, string | undefined>): string {
  return Object.entries(rows)
    .flatMap(([label, value]) => (value ? `${label.padEnd(12)}${value}` : []))
    .join("\n");
}

/** At most `width` characters. Where room is short the bar goes first, and then the figures from the right. */
export function progressBar(
  step: number,
  total: number,
  logged: EventOf<"step"> | undefined,
  width: number,
  unit = "token",
): string {
  const parts = [`${String(step).padStart(String(total).length)}/${total}`];
  if (logged) {
    const { loss, reward, tokens_per_second: speed } = logged.metrics;
    const secondsLeft = (logged.secondsLeft * (total - step)) / Math.max(1, total - logged.step);
    parts.push(
      reward === undefined ? `loss ${loss.toFixed(4)}` : `reward ${reward.toFixed(4)}`,
      `${grouped(speed)} ${unit}s/s`,
      `${duration(secondsLeft)} left`,
    );
  }
  while (parts.length > 1 && parts.join("  ").length > width) parts.pop();
  const figures = parts.join("  ").slice(0, width);
  // The bar's length ignores the present figures as far as it can, so that it does not jump as they change.
  const cells = Math.min(WIDEST_BAR, width - Math.max(figures.length, 2 * String(total).length + 48) - 1);
  if (cells < NARROWEST_BAR) return figures;
  const filled = Math.floor((cells * step) / total);
  return `${"█".repeat(filled)}${"░".repeat(cells - filled)} ${figures}`;
}
