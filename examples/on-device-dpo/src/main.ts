// The page's state, and what each button does. One piece of work runs at a time.

import { checkSupport, persistStorage } from "shadergrad/browser";
import { type Feedback, Tuner, type Watch } from "./tuner.ts";
import {
  byId,
  type Step,
  showDownloads,
  showFeedback,
  showProgress,
  showStatus,
  showStorage,
  showTraining,
} from "./view.ts";

const SIDES = ["a", "b"];
const VERDICTS = SIDES.flatMap((side) => [`pick-${side}`, `up-${side}`, `down-${side}`]);
const input = (id: string): HTMLInputElement => byId(id);

let tuner: Tuner | undefined;
/** The answers that wait for a verdict. */
let pair: { prompt: string; answers: string[] } | undefined;
let running: AbortController | undefined;
/** Since the model was loaded. They are only shown: the model has already learned from them. */
let [history, steps]: [Feedback[], Step[]] = [[], []];

function refresh(): void {
  const enabled = { load: true, forget: true, ask: tuner, ...Object.fromEntries(VERDICTS.map((id) => [id, pair])) };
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

async function unload(): Promise<void> {
  await tuner?.unload();
  [tuner, history, steps] = [undefined, [], []];
  clearPair();
  showFeedback(history);
  showTraining(steps);
  showDownloads([]);
}

async function load(watch: Watch): Promise<string> {
  showStatus("Loading the model…");
  persistStorage().then(showStorage); // Firefox asks its user, which the download need not wait for.
  await unload();
  tuner = await Tuner.load(input("model").value.trim(), watch);
  showDownloads(await tuner.adapterFiles());
  return `The model is ready${tuner.tuned ? ", with what it learned before" : ""}. Give it a prompt.`;
}

async function forget(): Promise<string> {
  await Tuner.forget();
  await unload();
  return "All that was learned is gone. Load the model to start again.";
}

async function ask(tuner: Tuner, watch: Watch): Promise<string> {
  clearPair();
  const prompt = input("prompt").value;
  const answers: string[] = [];
  for (const side of SIDES) {
    showStatus(`Writing answer ${side.toUpperCase()}…`);
    const box = byId(`answer-${side}`);
    for await (const piece of tuner.answer(prompt, input("length").valueAsNumber, watch.signal)) box.append(piece);
    watch.signal.throwIfAborted();
    answers.push(box.textContent.trim());
  }
  if (answers[0] === answers[1] || answers.includes("")) return "There is nothing to choose between. Ask again.";
  pair = { prompt, answers };
  return `Which of the ${tuner.tuned ? "tuned model's" : "two"} answers is better?`;
}

async function learn(tuner: Tuner, feedback: Feedback, { signal }: Watch): Promise<string> {
  showStatus("Learning…");
  clearPair();
  history.push(feedback);
  showFeedback(history);
  let [first, total] = [0, 0];
  for await (const event of tuner.learn(feedback, signal)) {
    if (event.type === "start") [first, total] = [event.step, event.plan.totalSteps];
    if (event.type !== "step") continue;
    steps.push({ step: event.step, loss: event.metrics.loss });
    showTraining(steps);
    showProgress({ what: "Learning", done: event.step - first, total });
  }
  showDownloads(await tuner.adapterFiles());
  signal.throwIfAborted();
  return "Learned and saved. Ask again.";
}

/** The arguments are indices of answers. */
function judge(liked?: number, disliked?: number): void {
  if (!pair) return;
  const { prompt, answers } = pair;
  const feedback = { prompt, liked: answers[liked ?? -1], disliked: answers[disliked ?? -1] };
  run((watch) => learn(tuner as Tuner, feedback, watch));
}

function on(id: string, type: string, action: () => unknown): void {
  byId(id).addEventListener(type, (event) => {
    event.preventDefault();
    action();
  });
}

on("load-form", "submit", () => run(load));
on("ask-form", "submit", () => run((watch) => ask(tuner as Tuner, watch)));
on("forget", "click", () => confirm("Remove all that the models have learned here?") && run(forget));
on("stop", "click", () => running?.abort());
for (const [index, side] of SIDES.entries()) {
  on(`pick-${side}`, "click", () => judge(index, 1 - index));
  on(`up-${side}`, "click", () => judge(index, undefined));
  on(`down-${side}`, "click", () => judge(undefined, index));
}

input("model").value = new URLSearchParams(location.search).get("model") ?? input("model").value;
const support = await checkSupport();
if (support.supported) {
  showStatus(
    support.software ? "No GPU was found, so this runs on the CPU, slowly." : `Running on ${support.adapter}.`,
  );
  refresh();
} else showStatus(`${support.reason} ${support.fix}`, true);
