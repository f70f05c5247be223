// The page's state, and what each button does. One piece of work runs at a time.

import { checkSupport, persistStorage } from "shadergrad/browser";
import { type Choice, Tuner, type Watch } from "./tuner.ts";
import { byId, showChoices, showDownloads, showProgress, showStatus, showStorage, showTraining } from "./view.ts";

const SIDES = ["a", "b"];
const input = (id: string): HTMLInputElement => byId(id);

const choices: Choice[] = [];
let tuner: Tuner | undefined;
/** The answers that wait for a verdict. */
let pair: { prompt: string; answers: string[] } | undefined;
let running: AbortController | undefined;

function refresh(): void {
  const enabled = { load: true, ask: tuner, "pick-a": pair, "pick-b": pair, tune: tuner && choices.length > 0 };
  for (const [id, on] of Object.entries(enabled)) byId<HTMLButtonElement>(id).disabled = !on || running !== undefined;
  for (const id of ["stop", "progress"]) byId(id).hidden = !running;
  byId("writer").hidden = !tuner;
  byId("writer").textContent = tuner?.tuned ? "Tuned model" : "Base model";
}

/** `work` resolves to what the status line says afterwards. */
async function run(work: (watch: Watch) => Promise<string>): Promise<void> {
  running = new AbortController();
  const { signal } = running;
  refresh();
  try {
    showStatus(await work({ signal, onProgress: showProgress }));
  } catch (error) {
    showStatus(signal.aborted ? "Stopped." : (error as Error).message, !signal.aborted);
  }
  running = undefined;
  refresh();
}

function clearPair(): void {
  pair = undefined;
  for (const side of SIDES) byId(`answer-${side}`).textContent = "";
}

async function load(watch: Watch): Promise<string> {
  showStatus("Loading the model…");
  persistStorage().then(showStorage); // Firefox asks its user, which the download need not wait for.
  const next = new Tuner(input("model").value.trim());
  await tuner?.unload();
  await next.load(watch);
  tuner = next;
  clearPair();
  showTraining([], 0);
  showDownloads([]);
  return "The model is ready. Give it a prompt.";
}

async function ask(tuner: Tuner, watch: Watch): Promise<string> {
  clearPair();
  const prompt = input("prompt").value;
  const answers: string[] = [];
  for (const side of SIDES) {
    showStatus(`Writing answer ${side.toUpperCase()}…`);
    const box = byId(`answer-${side}`);
    for await (const piece of tuner.answer(prompt, input("length").valueAsNumber, watch)) box.append(piece);
    watch.signal.throwIfAborted();
    answers.push(box.textContent.trim());
  }
  if (answers[0] === answers[1] || answers.includes("")) return "There is nothing to choose between. Ask again.";
  pair = { prompt, answers };
  return `Which of the ${tuner.tuned ? "tuned model's" : "two"} answers is better?`;
}

function pick(better: number): void {
  if (!pair) return;
  choices.push({ prompt: pair.prompt, chosen: pair.answers[better], rejected: pair.answers[1 - better] });
  clearPair();
  showChoices(choices);
  showStatus("Noted. Ask again, or tune.");
  refresh();
}

async function tune(tuner: Tuner, watch: Watch): Promise<string> {
  showStatus("Preparing to tune…");
  const steps: Record<string, number>[] = [];
  let total = 0;
  for await (const event of tuner.tune(choices, watch.signal)) {
    if (event.type === "preparing") showProgress(event);
    if (event.type === "start") total = event.plan.totalSteps;
    if (event.type === "step") {
      steps.push(event.metrics);
      showTraining(steps, total);
      showProgress({ what: "Tuning", done: event.step, total });
    }
  }
  showDownloads(tuner.adapterFiles);
  watch.signal.throwIfAborted();
  refresh();
  return byId<HTMLFormElement>("ask-form").checkValidity()
    ? ask(tuner, watch)
    : "The model is tuned. Give it a prompt.";
}

function on(id: string, type: string, action: () => unknown): void {
  byId(id).addEventListener(type, (event) => {
    event.preventDefault();
    action();
  });
}

on("load-form", "submit", () => run(load));
on("ask-form", "submit", () => run((watch) => ask(tuner as Tuner, watch)));
on("tune", "click", () => run((watch) => tune(tuner as Tuner, watch)));
on("stop", "click", () => running?.abort());
for (const [index, side] of SIDES.entries()) on(`pick-${side}`, "click", () => pick(index));
// The choices and the adapter last only as long as the page.
addEventListener("beforeunload", (event) => choices.length > 0 && event.preventDefault());

input("model").value = new URLSearchParams(location.search).get("model") ?? input("model").value;
const support = await checkSupport();
if (support.supported) {
  showStatus(
    support.software ? "No GPU was found, so this runs on the CPU, slowly." : `Running on ${support.adapter}.`,
  );
  refresh();
} else showStatus(`${support.reason} ${support.fix}`, true);
