<script lang="ts">
  import { Action } from "../ui/action.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import Chart, { type Series } from "../ui/Chart.svelte";
  import { worker } from "../worker/client.ts";
  import { differences } from "./describe.ts";
  import type { RunSummary } from "./jobs.ts";

  const { runs }: { runs: readonly RunSummary[] } = $props();

  const reading = new Action();
  const question = $derived(runs.map(({ folder, created }) => [folder, created]));
  const inputs = new Answer(
    () => question,
    async (asked, signal) => ({
      asked: String(asked),
      checksums: await worker.ask("inputChecksums", [asked.map(([folder]) => folder)], signal),
    }),
  );
  const rows = $derived(
    inputs.value?.asked === String(question) ? differences(runs, inputs.value.checksums) : undefined,
  );
  let series = $state.raw<Series[]>([]);

  $effect(() => {
    const chosen = runs;
    reading.run(async (signal) => {
      const read = await Promise.all(chosen.map(({ folder }) => worker.ask("readRun", [folder])));
      if (signal.aborted) return;
      series = chosen.map(({ title }, index) => ({
        label: title,
        points: (read[index]?.metrics ?? []).flatMap(({ step, loss }) => (loss === undefined ? [] : [[step, loss]])),
      }));
    });
  });
</script>

<section class="card" aria-label="Comparison">
  <h2>Training loss by step</h2>
  <Chart label="Training loss of {runs.map(({ title }) => title).join(", ")}" {series} legend />
  {#if reading.problem ?? inputs.problem}
    <p class="problem" role="alert">{reading.problem ?? inputs.problem}</p>
  {/if}
  {#if runs.length === 1}
    <p class="hint">Choose another run to see which settings differ.</p>
  {:else if rows?.length === 0}
    <p class="hint">These runs have the same settings, data and first weights.</p>
  {:else if rows}
    <!-- svelte-ignore a11y_no_noninteractive_tabindex -->
    <!-- biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it -->
    <section class="scroll" tabindex="0" aria-label="Settings that differ">
      <table>
        <thead>
          <tr>
            <th scope="col">Settings that differ</th>
            {#each runs as { folder, title }, index (folder)}
              <th scope="col"><span class="key" style:--key="var(--series-{(index % 6) + 1})">{title}</span></th>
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
    vertical-align: top;
  }

  td {
    min-width: 8rem;
  }

  code {
    white-space: nowrap;
  }
</style>
