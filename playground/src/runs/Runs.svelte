<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { formatBytes } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import Comparison from "./Comparison.svelte";
  import { onChange, storeAgain } from "./changes.ts";
  import type { RunSummary } from "./jobs.ts";
  import OpenRun from "./OpenRun.svelte";
  import Persistence from "./Persistence.svelte";
  import RunRow from "./RunRow.svelte";

  /** While a run is in use, the list follows it. */
  const REFRESH_MS = 3000;

  const listing = new Action();
  let runs = $state.raw<readonly RunSummary[]>();
  let storage = $state.raw<StorageEstimate>();
  let comparison = $state<HTMLElement>();
  let heading = $state<HTMLElement>();
  const chosen = $derived(route.params.compare?.split(",") ?? []);
  const compared = $derived(chosen.flatMap((name) => runs?.find((run) => run.name === name && !run.problem) ?? []));

  function refresh(mayHaveRoom = false): void {
    listing.run(async (signal) => {
      if (mayHaveRoom) await storeAgain();
      runs = await worker.ask("listRuns", [], signal);
      storage = await navigator.storage?.estimate().catch(() => undefined);
    });
  }

  function choose(name: string, on: boolean): void {
    const names = [...chosen.filter((other) => other !== name), ...(on ? [name] : [])];
    route.set({ compare: names.join(",") || undefined });
  }

  function removed(name: string): void {
    choose(name, false);
    heading?.focus();
  }

  $effect(() => {
    refresh(true);
    return onChange(() => refresh(true));
  });

  $effect(() => {
    if (!runs?.some(({ busy }) => busy)) return;
    const timer = setTimeout(() => refresh(), REFRESH_MS);
    return () => clearTimeout(timer);
  });
</script>

<div>
  <h1 tabindex="-1" bind:this={heading}>Runs</h1>
  <p class="lead">
    They are stored in this browser, and nowhere else.
    {#if storage?.usage && storage.quota && runs?.length}
      With downloaded models, they use {formatBytes(storage.usage)} of the {(storage.quota / 1e9).toFixed(1)} GB that it
      allows.
    {/if}
  </p>
</div>

{#if listing.problem}
  <p class="problem" role="alert">{listing.problem}</p>
{/if}
{#if runs?.length === 0}
  <section class="card">
    <h2>No runs yet</h2>
    <p>
      <a href={route.backTo("train")}>Train a model</a>, and its run appears here. You can then continue it, compare it
      with others, or take it to a server.
    </p>
  </section>
{:else if runs}
  <Persistence />
  <div class="stack">
    <ul class="stack">
      {#each runs as run (run.folder)}
        <RunRow
          {run}
          chosen={chosen.includes(run.name)}
          onchoose={(on) => choose(run.name, on)}
          onremoved={() => removed(run.name)}
        />
      {/each}
    </ul>
    {#if compared.length > 0 && runs.length > 2}
      <button type="button" class="primary jump" onclick={() => comparison?.scrollIntoView()}>
        Go to the comparison
      </button>
    {/if}
  </div>
{/if}
{#if compared.length > 0}
  <div bind:this={comparison}><Comparison runs={compared} /></div>
{/if}
<OpenRun />

<style>
  h1 {
    outline: none;
  }

  /* The comparison follows the list, which may be long. */
  .jump {
    position: sticky;
    bottom: 1rem;
    justify-self: center;
  }

  ul {
    padding: 0;
    list-style: none;
  }
</style>
