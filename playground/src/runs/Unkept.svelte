<script lang="ts">
  import { onMount } from "svelte";
  import { route } from "../shell/route.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { worker } from "../worker/client.ts";
  import { announceEverywhere, storeAgain } from "./changes.ts";

  /** A run that is partly in memory. `busy`: it must pause before it can be downloaded. */
  const { folder, busy = false }: { folder: string; busy?: boolean } = $props();

  const action = new Action();
  const download = $derived(busy ? "Pause to download the run" : "Download the run");
  let refusal = $state<string>();
  let hasTried = $state(false);

  async function store(): Promise<void> {
    refusal = await worker.ask("refusalOf", [folder]);
    await storeAgain();
    if (await worker.ask("isKept", [folder])) announceEverywhere();
    else refusal = await worker.ask("refusalOf", [folder]);
  }

  function retry(): void {
    hasTried = true;
    action.run(store);
  }

  // Room may have been made while no view showed the run.
  onMount(() => void action.run(store));
</script>

{#if refusal === "blocked"}
  <p class="problem" role="alert">
    The browser blocks this page's storage, so this run lasts only as long as this tab. {download}. To keep runs,
    {#if window.top === window}
      allow this site to store data, in the browser's settings.
    {:else}
      <a href="#/runs" target="_blank">open the playground in a tab of its own</a>.
    {/if}
  </p>
{:else if refusal === "changed"}
  <p class="problem" role="alert">
    Another tab has changed or deleted this run, so what you have here lasts only as long as this tab. {download}.
  </p>
{:else if refusal}
  <p class="problem" role="alert">
    The browser's storage is full, so this run's newest changes last only as long as this tab. {download}, or delete old
    ones under <a href={route.to("runs")}>Runs</a>.
  </p>
  <div class="row">
    <button type="button" aria-disabled={action.busy} onclick={() => action.busy || retry()}>Try again</button>
    <p class="hint" aria-live="polite">{hasTried && !action.busy ? "There is still no room." : ""}</p>
  </div>
{/if}
{#if action.problem}
  <p class="problem" role="alert">{action.problem}</p>
{/if}

<style>
  p[role="alert"] {
    white-space: normal;
  }
</style>
