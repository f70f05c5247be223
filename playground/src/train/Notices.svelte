<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import type { Forecast } from "./forecast.svelte.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import type { Stage } from "./stage.svelte.ts";

  const { stage, forecast }: { stage: Stage; forecast: Forecast } = $props();

  const MOST_NAMED = 3;

  const { form, run, changes, dataKind } = $derived(stage);
  const waiting = $derived(pipeline.waiting?.task === stage.task ? pipeline.waiting.run : undefined);
  /** Where the visitor's own data would be of more use. */
  const offer = $derived.by(() => {
    if (!form.hasOwnData || !dataKind || run?.busy) return undefined;
    const isPretraining = stage.task === "pretrain";
    if (dataKind.hasImages && (isPretraining || !dataKind.readsImages)) {
      return route.shows("from") ? ({ task: "sft", images: true } as const) : undefined;
    }
    return isPretraining && dataKind.task && route.shows("stages") ? { task: dataKind.task, images: false } : undefined;
  });
  const foreseen = $derived(run?.busy || offer || stage.resumable ? undefined : forecast.problem);
  const problem = $derived(stage.problem ?? form.mistake ?? stage.shownRun?.error ?? foreseen);
  const lack = $derived(pipeline.isRestored && !problem && !stage.shownRun ? form.lack : undefined);
  /** How often a run logs and saves follows its length. */
  const named = $derived(changes.filter((label) => !label.endsWith(" every") || !changes.includes("Max steps")));
  const changed = $derived(named.slice(0, MOST_NAMED).join(", ") + (named.length > MOST_NAMED ? " and more" : ""));
</script>

{#if waiting && run}
  <div class="offer row">
    <p role="alert">{run.busy ? `Opening ${waiting.title} would pause ${run.title}.` : `Open ${waiting.title}?`}</p>
    <button type="button" onclick={() => pipeline.openWaiting()}>{run.busy ? "Pause it and open" : "Open it"}</button>
    <button type="button" onclick={() => (pipeline.waiting = undefined)}>Stay with {run.title}</button>
  </div>
{/if}
{#if offer}
  {#await import("./Offer.svelte") then { default: Offer }}
    {#if offer}
      <Offer {stage} {...offer} />
    {/if}
  {/await}
{/if}
{#if problem}
  <p class="problem" role="alert">{problem}</p>
{:else if lack}
  <p class="offer note" role="alert">{lack}</p>
{/if}
{#if run?.error && changes.length > 0}
  <p class="problem" role="alert">{run.folder ? `${run.title} failed. ` : ""}{run.error}</p>
{/if}
{#if run?.folder && changes.length > 0}
  <div class="offer row">
    <p>The settings are for a new run. They differ from those of {run.title}, below, in: {changed}.</p>
    <button type="button" onclick={() => stage.returnToRun()}>Go back to its settings</button>
  </div>
{/if}
{#if form.unused.length > 0}
  <p class="hint note">The address has settings that a new run here would not use: {form.unused.join(", ")}.</p>
{/if}
{#if run?.kept === false}
  {#await import("../runs/Unkept.svelte") then { default: Unkept }}
    {#if run?.folder}
      <Unkept folder={run.folder} busy={run.busy} />
    {/if}
  {/await}
{/if}
