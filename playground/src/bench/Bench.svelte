<script lang="ts" module>
  import { type BenchReport, benchTable, markdownOf } from "../../../src/profiling/index.ts";

  /** It outlasts the view, so a look at another does not lose it. */
  let report = $state.raw<BenchReport>();
</script>

<script lang="ts">
  import Command from "../runs/Command.svelte";
  import Install from "../runs/Install.svelte";
  import { gpu } from "../shell/support.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import Copy from "../ui/Copy.svelte";
  import { worker } from "../worker/client.ts";

  const action = new Action();
  $effect(() => () => action.stop());

  // A test that is under way is no reason to call the table unfinished.
  const table = $derived(report && benchTable(action.busy ? { ...report, running: undefined } : report));
  let details = $state<HTMLDetailsElement>();
  let source = $state<HTMLElement>();

  function toggle(): void {
    if (action.busy) action.stop();
    else {
      void action.run(async (signal) => {
        report = undefined;
        for await (const latest of worker.follow("bench", [], signal)) report = latest;
      });
    }
  }

  function showSource(): HTMLElement | undefined {
    if (details) details.open = true;
    return source;
  }
</script>

<div>
  <h1>Measure your GPU</h1>
  <p class="lead">
    The same tests as the runner's. Each result is checked before it is timed, and nothing leaves this page.
  </p>
</div>
<section class="card">
  <div class="row">
    <button type="button" class="primary" disabled={gpu.missing} onclick={toggle}>
      {action.busy ? "Stop" : "Measure"}
    </button>
    <p class="hint" role="status">
      {#if action.busy}
        Measuring {report?.running ?? "the adapter"}…
      {:else}
        It takes about a minute. Other work on the GPU, such as training, disturbs the figures.
      {/if}
    </p>
  </div>
  {#if action.problem}
    <p class="problem" role="alert">{action.problem}</p>
  {/if}
  {#if table}
    <div>
      {#each table.before as sentence (sentence)}
        <p class="note">{sentence}</p>
      {/each}
    </div>
    {#if table.rows.length > 0}
      <table>
        <thead>
          <tr>
            {#each table.head as title, column (column)}
              <th scope="col" class={{ number: column >= table.labels }}>{title}</th>
            {/each}
          </tr>
        </thead>
        <tbody>
          {#each table.rows as row, index (index)}
            <tr>
              {#each row as cell, column (column)}
                <td class={{ number: column >= table.labels }}>{cell}</td>
              {/each}
            </tr>
          {/each}
        </tbody>
      </table>
    {/if}
    {#each table.after as sentence (sentence)}
      <p class="hint note">{sentence}</p>
    {/each}
    {#if !action.busy && report?.ceilings}
      {const text = $derived(markdownOf(table))}
      <div class="paste">
        <details bind:this={details}>
          <summary>As Markdown, to paste</summary>
          <pre bind:this={source}>{text}</pre>
        </details>
        <Copy {text} label="the table" shownIn={showSource} />
      </div>
    {/if}
  {/if}
</section>
<section class="card" aria-labelledby="on-a-server">
  <h2 id="on-a-server">Measure a server</h2>
  <Install />
  <Command line="npx runner bench" label="the line that measures" />
</section>

<style>
  table {
    width: 100%;
    border-collapse: collapse;
    font-size: 0.875rem;
    font-variant-numeric: tabular-nums;
    white-space: nowrap;
  }

  th {
    color: var(--muted);
    font-weight: 400;
  }

  th,
  td {
    padding: 0.4rem 1.25rem 0.4rem 0;
    border-bottom: 1px solid var(--line);
    text-align: left;
  }

  .number {
    padding-inline: 1.25rem 0;
    text-align: right;
  }

  /* A row takes two lines: its three labels, and then its five figures. */
  @media (max-width: 54rem) {
    table {
      font-size: 0.75rem;
      white-space: normal;
    }

    tr {
      display: grid;
      grid-template-columns: repeat(5, minmax(0, 1fr));
      padding-block: 0.4rem;
      border-bottom: 1px solid var(--line);
    }

    th,
    td,
    .number {
      padding: 0;
      border: 0;
    }

    tr > :nth-child(-n + 2) {
      grid-column: span 2;
    }

    tr > :nth-child(3) {
      text-align: right;
    }

    td:first-child {
      font-weight: 600;
    }
  }

  .paste {
    display: grid;
    grid-template-columns: minmax(0, 1fr) auto;
    align-items: baseline;
  }

  pre {
    margin-top: 0.75rem;
    white-space: pre-wrap;
    overflow-wrap: anywhere;
  }
</style>
