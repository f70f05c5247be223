<script lang="ts">
  import { Action } from "../ui/action.svelte.ts";
  import Chart, { type Series } from "../ui/Chart.svelte";
  import { worker } from "../worker/client.ts";
  import { differences } from "./describe.ts";
  import type { RunSummary } from "./jobs.ts";

  const { runs }: { runs: readonly RunSummary[] } = $props();

  const reading = new Action();
  const rows = $derived(differences(runs));
  let series = $state.raw<Series[]>([]);

  $effect(() => {
    const chosen = runs;
    reading.run(async (signal) => {
      const read = await Promise.all(chosen.map(({ folder }) => worker.ask("readRun", [folder])));
      if (signal.aborted) return;
      series = chosen.map(({ name }, index) => ({
        label: name,
        points: (read[index]?.metrics ?? []).flatMap(({ step, loss }) => (loss === undefined ? [] : [[step, loss]])),
      }));
    });
  });
</script>

<section class="card" aria-label="Comparison">
  <h2>Training loss by step</h2>
  <Chart label="Training loss of {runs.map(({ name }) => name).join(", ")}" {series} legend />
  {#if reading.problem}
    <p class="problem" role="alert">{reading.problem}</p>
  {/if}
  {#if runs.length === 1}
    <p class="hint">Choose another run to see which settings differ.</p>
  {:else if rows.length === 0}
    <p class="hint">These runs have the same settings.</p>
  {:else}
    <!-- svelte-ignore a11y_no_noninteractive_tabindex -->
    <!-- biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it -->
    <section class="scroll" tabindex="0" aria-label="Settings that differ">
      <table>
        <thead>
          <tr>
            <th scope="col">Settings that differ</th>
            {#each runs as { folder, name }, index (folder)}
              <th scope="col"><span class="key" style:--key="var(--series-{(index % 6) + 1})">{name}</span></th>
            {/each}
          </tr>
        </thead>
        <tbody>
          {#each rows as { flag, values } (flag)}
            <tr>
              <th scope="row"><code>{flag}</code></th>
              {#each values as value, index (index)}
                <td>{value}</td>
              {/each}
            </tr>
          {/each}
        </tbody>
      </table>
    </section>
  {/if}
</section>

<style>
  .scroll {
    overflow-x: auto;
  }

  table {
    width: 100%;
    border-collapse: collapse;
    font-size: 0.9rem;
  }

  th,
  td {
    padding: 0.4rem 1rem 0.4rem 0;
    border-top: 1px solid var(--line);
    text-align: left;
  }

  code,
  .key {
    white-space: nowrap;
  }
</style>
