// Puts things on the page. Text goes in only as text, so nothing that a user or a model writes can become markup.

import type { Persistence, Progress } from "shadergrad/browser";
import type { Feedback } from "./tuner.ts";

export function byId<T extends Element = HTMLElement>(id: string): T {
  return document.querySelector(`#${id}`) as T;
}

function element<K extends keyof HTMLElementTagNameMap>(tag: K, properties: Partial<HTMLElementTagNameMap[K]> = {}) {
  return Object.assign(document.createElement(tag), properties);
}

export function showStatus(message: string, failed = false): void {
  byId("status").textContent = message;
  byId("status").classList.toggle("failed", failed);
  byId("progress").removeAttribute("value");
}

export function showProgress({ what, done, total }: Progress): void {
  if (byId("status").textContent !== `${what}…`) showStatus(`${what}…`);
  if (total > 0) byId<HTMLProgressElement>("progress").value = done / total;
}

export function showStorage(storage: Persistence): void {
  byId("storage").textContent = storage.persistent
    ? "The browser keeps it."
    : `${storage.reason} The model is then downloaded again, and what it learned is lost.`;
}

export function showFeedback(history: readonly Feedback[]): void {
  const items = history.map(({ prompt, liked, disliked }) => {
    const item = element("li");
    item.append(element("strong", { textContent: prompt }));
    if (liked) item.append(element("ins", { textContent: liked }));
    if (disliked) item.append(element("del", { textContent: disliked }));
    return item;
  });
  byId("choices").replaceChildren(...items.reverse());
}

export interface Step {
  /** Counts from the adapter's first step, in whichever visit that was. */
  step: number;
  loss: number;
}

export function showTraining(steps: readonly Step[]): void {
  const last = steps.at(-1);
  byId("figure").hidden = !last;
  if (!last) return;
  const losses = steps.map(({ loss }) => loss);
  const highest = Math.max(...losses);
  const span = highest - Math.min(...losses) || 1;
  const points = losses.map((loss, index) => `${index / Math.max(losses.length - 1, 1)},${(highest - loss) / span}`);
  byId("curve").setAttribute("points", points.join(" "));
  byId("metrics").textContent = `Step ${last.step} · loss ${last.loss.toFixed(3)}`;
}

export function showDownloads(files: readonly File[]): void {
  for (const link of byId("downloads").querySelectorAll("a")) URL.revokeObjectURL(link.href);
  const links = files.map((file) =>
    element("a", { href: URL.createObjectURL(file), download: file.name, textContent: `Download ${file.name}` }),
  );
  byId("downloads").replaceChildren(...links);
}
