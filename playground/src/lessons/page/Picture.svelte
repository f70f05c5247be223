<script lang="ts">
  import Bars from "../../ui/Bars.svelte";
  import Chart from "../../ui/Chart.svelte";
  import Heatmap from "../../ui/Heatmap.svelte";
  import Tokens from "../../ui/Tokens.svelte";
  import type { Picture } from "../sandbox/output.ts";

  const { output }: { output: Picture } = $props();

  function textOf(value: number): string {
    if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(1);
    const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
    return value.toLocaleString("en-US", digits);
  }
</script>

<figure>
  <figcaption>{output.title}{output.notes.length > 0 ? ` (${output.notes.join("; ")})` : ""}</figcaption>
  {#if output.kind === "plot"}
    <Chart label={output.title} series={output.series} />
  {:else if output.kind === "bars"}
    <Bars bars={output.bars.map(({ label, value }) => ({ label, value, text: textOf(value) }))} />
  {:else if output.kind === "heatmap"}
    <div class={{ small: output.columns.length <= 48 }}>
      <Heatmap label={output.title} values={output.values} rows={output.rows} columns={output.columns} />
    </div>
  {:else}
    <Tokens tokens={output.tokens} ruled={output.ruled} />
  {/if}
</figure>

<style>
  figure {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    gap: 0.5rem;
    margin-block: 0.5rem;
  }

  figcaption {
    font-size: 0.9rem;
    font-weight: 600;
    overflow-wrap: anywhere;
  }

  .small {
    max-width: 26rem;
  }
</style>
