<script lang="ts">
  import { leadOf } from "../preferences/rows.ts";
  import { allowed } from "../shell/allowed.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { pipeline } from "../train/pipeline.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { downloadRows } from "../ui/download.ts";
  import Written from "../ui/Written.svelte";
  import { worker } from "../worker/client.ts";
  import { chatOf, type Exchange, exchangeOf, isChat, keyOf, labelOf, rate } from "./rating.ts";
  import ThumbButtons from "./ThumbButtons.svelte";
  import { type Text, thumbs } from "./thumbs.ts";

  /** The model that the form starts from, once there is one. */
  const { model }: { model?: string } = $props();

  const OFFERED = 12;

  const sampling = new Action();
  let offered = $state.raw<readonly Exchange[]>([]);
  /** Whether it is a chat model. */
  let chat = $state<boolean>();
  let round = 0;
  // A visitor who comes back with some thumbs gets new samples.
  const seed = thumbs.items.length;
  const name = $derived(model);
  const ups = $derived(thumbs.items.filter(({ label }) => label).length);
  const unused = $derived(thumbs.items.filter((thumb) => chat === !isChat(thumb)).length);

  $effect(() => {
    const controller = new AbortController();
    [offered, chat] = [[], undefined];
    // A model that does not open says so when it is sampled.
    if (name)
      worker.ask("setUpChat", [name, undefined, [...allowed]], controller.signal).then(
        (setup) => {
          if (!controller.signal.aborted) chat = setup?.chat;
        },
        () => {},
      );
    return () => {
      controller.abort();
      sampling.stop();
    };
  });

  $effect(() => {
    if (pipeline.busy) sampling.stop();
  });

  function sample(): void {
    if (!name || sampling.busy) return;
    sampling.run(async (signal) => {
      const { samples, systemPrompt } = await worker.ask("samplesToRate", [name, seed, round++], signal);
      signal.throwIfAborted();
      // Training puts a stop token after each answer, so one that was cut off is no use.
      const whole = samples.filter(({ ended, text }) => ended && text.trim());
      if (whole.length === 0) throw new Error("The model ended none of its answers. Run SFT on it first.");
      const exchanges = whole.map(({ prompt, chat, text }) =>
        exchangeOf(chat ? chatOf(systemPrompt, [{ role: "user", content: prompt }]) : prompt, text),
      );
      const distinct = [...new Map(exchanges.map((exchange) => [keyOf(exchange), exchange])).values()];
      offered = distinct.filter((exchange) => labelOf(exchange) === undefined).slice(0, OFFERED);
      if (offered.length === 0) throw new Error("You have rated all of these answers. Try other prompts in the chat.");
    });
  }

  /** Those that the page would train this model on. */
  function download(): void {
    downloadRows(
      "thumbs.jsonl",
      thumbs.items.filter((thumb) => chat !== !isChat(thumb)),
    );
  }

  function clear(): void {
    if (confirm("Delete all your thumbs?")) thumbs.items = [];
  }

  function textOf(text: Text): string {
    return typeof text === "string" ? text : text.map(({ content }) => content).join("\n");
  }
</script>

{#snippet written(exchange: Exchange)}
  <Written
    prompt={leadOf({ prompt: textOf(exchange.prompt), chat: isChat(exchange) })}
    text={textOf(exchange.completion)}
  />
{/snippet}

<section class="card" aria-labelledby="thumbs-title">
  <div>
    <h2 id="thumbs-title">Your thumbs</h2>
    <p class="hint">
      <strong role="status">{ups} up, {thumbs.items.length - ups} down.</strong>
      KTO needs both kinds, and learns from about a dozen.
      {#if unused > 0}
        This model was trained on {chat ? "chats" : "plain text"}, so it leaves out the {unused} on
        {chat ? "plain text" : "chats"}.
      {/if}
    </p>
  </div>
  {#if offered.length > 0}
    <ul aria-label="Answers to rate">
      {#each offered as exchange (exchange)}
        <li>{@render written(exchange)}<ThumbButtons {exchange} /></li>
      {/each}
    </ul>
  {/if}
  <div class="row">
    <button
      type="button"
      disabled={gpu.missing || !name || pipeline.busy !== undefined}
      aria-disabled={sampling.busy}
      onclick={sample}
    >
      {sampling.busy ? "Sampling…" : offered.length > 0 ? "Show more answers" : "Show answers to rate"}
    </button>
    {#if thumbs.items.length > 0}
      <button type="button" onclick={download}>Download thumbs</button>
      <button type="button" onclick={clear}>Delete thumbs</button>
    {/if}
  </div>
  {#if sampling.problem}
    <p class="problem" role="alert">{sampling.problem}</p>
  {/if}
  {#if thumbs.unsaved}
    <p class="problem" role="alert">This browser will not store your thumbs, so a reload loses them. Download them.</p>
  {/if}
  {#if thumbs.items.length > 0}
    <details>
      <summary>Review your thumbs</summary>
      <ul aria-label="Rated answers">
        {#each thumbs.items as thumb (thumb)}
          <li>
            <div>
              <span class="hint">{thumb.label ? "Thumb up" : "Thumb down"}</span>
              {@render written(thumb)}
            </div>
            <!-- The second click of a double click would land on the next row's button. -->
            <button type="button" onclick={({ detail }) => detail > 1 || rate(thumb)}>Remove</button>
          </li>
        {/each}
      </ul>
    </details>
  {/if}
</section>

<style>
  ul {
    padding: 0;
  }

  li {
    display: grid;
    grid-template-columns: minmax(0, 1fr) auto;
    align-items: center;
    gap: 0.75rem;
    padding: 0.35rem 0;
    border-top: 1px solid var(--line);
  }

  summary {
    margin-bottom: 0.35rem;
  }
</style>
