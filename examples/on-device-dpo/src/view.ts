// Puts things on the page. Text goes in only as text, so nothing that a user or a model writes can become markup.

import type { Persistence, Progress } from "shadergrad/browser";
import type { Choice } from "./tuner.ts";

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
    : `${storage.reason} The model is then downloaded again.`;
}

export function showChoices(choices: readonly Choice[]): void {
  const items = choices.map(({ prompt, chosen, rejected }) => {
    const item = element("li");
    item.append(
      element("strong", { textContent: prompt }),
      element("ins", { textContent: chosen }),
      element("del", { textContent: rejected }),
    );
    return item;
  });
  byId("choices").replaceChildren(...items);
}

/** `steps` holds the metrics of each step so far. */
export function showTraining(steps: readonly Record<string, number>[], total: number): void {
  const last = steps.at(-1);
  byId("figure").hidden = !last;
  if (!last) return;
  const losses = steps.map(({ loss }) => loss);
  const highest = Math.max(...losses);
  const span = highest - Math.min(...losses) || 1;
  const points = losses.map((loss, index) => `${index / Math.max(total - 1, 1)},${(highest - loss) / span}`);
  byId("curve").setAttribute("points", points.join(" "));
  byId("metrics").textContent =
    `Step ${steps.length} of ${total} · loss ${steps[0].loss.toFixed(3)} → ${last.loss.toFixed(3)} · ` +
    `agrees with ${Math.round(100 * last["rewards/accuracies"])}% of this step's choices`;
}

export function showDownloads(files: readonly File[]): void {
  for (const link of byId("downloads").querySelectorAll("a")) URL.revokeObjectURL(link.href);
  const links = files.map((file) =>
    element("a", { href: URL.createObjectURL(file), download: file.name, textContent: `Download ${file.name}` }),
  );
  byId("downloads").replaceChildren(...links);
}
