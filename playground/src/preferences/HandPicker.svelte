<script lang="ts">
  import { gpu } from "../shell/support.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { downloadRows } from "../ui/download.ts";
  import Written from "../ui/Written.svelte";
  import { worker } from "../worker/client.ts";
  import { picks } from "./picks.ts";
  import { FEWEST_PICKS, preferences } from "./preferences.svelte.ts";
  import { leadOf, type Pair, rowOf } from "./rows.ts";

  const { model }: { model: string } = $props();

  interface Offer extends Pick<Pair, "prompt" | "chat"> {
    readonly answers: readonly [string, string];
  }

  const action = new Action();
  /** The first is on show. */
  let offers = $state.raw<readonly Offer[]>([]);
  let started = $state(false);
  let round = 0;
  // A visitor who comes back with some picks gets new samples.
  const seed = picks.items.length;
  const count = $derived(picks.items.length);

  function sample(): void {
    started = true;
    action.run(async (signal) => {
      const batch = { prompts: preferences.prompts, seed, round: round++ };
      const samples = await worker.ask("samplesToPick", [model, batch], signal);
      const fresh = samples
        // Training ends each answer with EOS, so one that was cut off must not win over a whole one.
        .flatMap(({ prompt, chat, text, ended }, i): Offer[] =>
          i % 2 && ended === samples[i - 1].ended ? [{ prompt, chat, answers: [samples[i - 1].text, text] }] : [],
        )
        .filter(({ answers: [left, right] }) => left !== right && left.trim() && right.trim());
      if (fresh.length === 0) throw new Error("The model gave no two different answers. Try other prompts.");
      offers = [...offers, ...fresh];
    });
  }

  function next(): void {
    offers = offers.slice(1);
    if (offers.length < 4 && !action.busy) sample();
  }

  function pick(side: number): void {
    if (offers.length === 0) return;
    const { prompt, chat, answers } = offers[0];
    picks.items = [...picks.items, { prompt, chat, chosen: answers[side], rejected: answers[1 - side] }];
    next();
  }

  /** The pair comes back, to be picked again. */
  function undo(): void {
    const last = picks.items.at(-1);
    if (!last) return;
    picks.items = picks.items.slice(0, -1);
    offers = [{ prompt: last.prompt, chat: last.chat, answers: [last.chosen, last.rejected] }, ...offers];
    started = true;
  }

  function download(): void {
    downloadRows("picks.jsonl", picks.items.map(rowOf));
  }

  function clear(): void {
    if (confirm("Delete all your picks?")) picks.items = [];
  }

  const KEYS = new Map([
    ["1", () => pick(0)],
    ["2", () => pick(1)],
    ["s", next],
    ["u", undo],
  ]);

  /** The keys work only while the focus is in here, so they never take what is typed elsewhere. */
  function listen(element: HTMLElement): void {
    // A pick puts the next pair under the pointer, where the second click of a double click would land.
    element.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
    element.addEventListener("keydown", (event) => {
      const { key, ctrlKey, metaKey, altKey, repeat } = event;
      // Held down, Enter would press the focused button again and again.
      if (repeat && key === "Enter") event.preventDefault();
      if (!(ctrlKey || metaKey || altKey || repeat)) KEYS.get(key.toLowerCase())?.();
    });
  }

  $effect(() => () => action.stop());
</script>

<div class="stack" {@attach listen}>
  {#if started}
    <div class="offer">
      {#each [0, 1] as side (side)}
        <button
          type="button"
          aria-keyshortcuts={String(side + 1)}
          aria-disabled={offers.length === 0}
          onclick={() => pick(side)}
          {@attach (button) => (side === 0 ? button.focus() : undefined)}
        >
          <span class="hint">Pick answer {side + 1}</span>
          {#if offers.length > 0}
            <Written prompt={leadOf(offers[0])} text={offers[0].answers[side]} />
          {:else if action.busy}
            <span class="hint">Sampling…</span>
          {/if}
        </button>
      {/each}
    </div>
  {/if}
  <div class="row">
    {#if started}
      <button type="button" aria-keyshortcuts="s" onclick={next}>Skip</button>
    {:else}
      <button type="button" disabled={gpu.missing} onclick={sample}>Show two answers</button>
    {/if}
    {#if started || count > 0}
      <button type="button" aria-keyshortcuts="u" aria-disabled={count === 0} onclick={undo}>Undo</button>
    {/if}
    {#if count > 0}
      <button type="button" onclick={download}>Download picks</button>
      <button type="button" onclick={clear}>Delete picks</button>
    {/if}
  </div>
  <p class="hint">
    <strong role="status">{count} {count === 1 ? "pair" : "pairs"} picked.</strong>
    DPO needs {FEWEST_PICKS}, and learns more from 20.
    {#if started}
      Keys: 1 or 2 picks, S skips, U undoes.
    {/if}
  </p>
  {#if picks.unsaved}
    <p class="problem" role="alert">This browser will not store your picks, so a reload loses them. Download them.</p>
  {/if}
  {#if action.problem}
    <p class="problem" role="alert">{action.problem}</p>
  {/if}
</div>

<style>
  .offer {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(14rem, 100%), 1fr));
    gap: 0.75rem;
  }

  .offer button {
    display: grid;
    align-content: start;
    gap: 0.25rem;
    min-height: 6.5rem;
    padding: 0.75rem 1rem;
    text-align: left;
  }
</style>
