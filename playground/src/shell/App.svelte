<script lang="ts">
  import type { Component } from "svelte";
  import Train from "../train/Train.svelte";
  import icon from "./icon.svg";
  import { route } from "./route.svelte.ts";
  import { gpu } from "./support.svelte.ts";

  /** The first screen is in the first bundle. The others load when they are opened. */
  const VIEWS: Record<string, { label: string; load?: () => Promise<{ default: Component }> }> = {
    train: { label: "Train" },
    inside: { label: "Look inside", load: () => import("../inside/Inside.svelte") },
    lessons: { label: "Lessons", load: () => import("../lessons/Lessons.svelte") },
    runs: { label: "Runs", load: () => import("../runs/Runs.svelte") },
    bench: { label: "Speed", load: () => import("../bench/Bench.svelte") },
  };

  const name = $derived(Object.hasOwn(VIEWS, route.path[0]) ? route.path[0] : "train");
  const loading = $derived(VIEWS[name].load?.());
  const place = $derived(route.path.slice(0, 2).join("/"));
  const embedded = $derived(route.params.embed !== undefined);

  $effect(() => {
    if (place && !place.startsWith("train")) scrollTo(0, 0);
  });
</script>

<svelte:head>
  <title>{VIEWS[name].label} · shadergrad</title>
</svelte:head>

<div class={["page", { embedded }]}>
  {#if !embedded}
    <header>
      <a class="brand" href={route.backTo("train")}><img src={icon} alt="" width="24" height="24">shadergrad</a>
      <nav aria-label="Views">
        {#each Object.entries(VIEWS) as [view, { label }] (view)}
          <a href={route.backTo(view)} aria-current={view === name ? "page" : undefined}>{label}</a>
        {/each}
      </nav>
    </header>
  {/if}
  <main>
    {#if gpu.support?.supported === false}
      <p class="problem" role="alert">
        <strong>{gpu.support.reason}</strong> {gpu.support.fix} The lessons can still be read.
      </p>
    {/if}
    {#if loading}
      {#await loading then { default: View }}
        <View />
      {:catch}
        <p class="problem" role="alert">This view did not load. Check the connection, and reload the page.</p>
      {/await}
    {:else}
      <Train />
    {/if}
  </main>
</div>

<style>
  .page {
    max-width: 76rem;
    margin: 0 auto;
    padding: 0.5rem clamp(0.75rem, 3vw, 2rem) 4rem;
  }

  .embedded {
    padding: 0.75rem;
  }

  header {
    display: flex;
    flex-wrap: wrap;
    align-items: center;
    justify-content: space-between;
    gap: 0 2rem;
    margin-bottom: 1.5rem;
    border-bottom: 1px solid var(--line);
  }

  a {
    display: flex;
    align-items: center;
    gap: 0.5rem;
    min-height: 2.9rem;
    color: var(--muted);
    text-decoration: none;
  }

  a:hover,
  .brand {
    color: var(--ink);
  }

  .brand {
    font-weight: 600;
  }

  nav {
    display: flex;
    gap: clamp(0.8rem, 3vw, 1.75rem);
  }

  [aria-current] {
    box-shadow: 0 2px var(--accent);
    color: var(--ink);
  }

  main {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    gap: 1rem;
  }
</style>
