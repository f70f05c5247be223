<script lang="ts">
  import Bars from "../../ui/Bars.svelte";
  import Chart from "../../ui/Chart.svelte";
  import Heatmap from "../../ui/Heatmap.svelte";
  import Tokens from "../../ui/Tokens.svelte";
  import type { Output } from "../sandbox/output.ts";

  const { output }: { output: Exclude<Output, { kind: "text" }> } = $props();

  function textOf(value: number): string {
    if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(1);
    return value.toLocaleString("en-US", value < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
  }
</script>

<figure>
  <figcaption>{output.title}</figcaption>
  {#if output.kind === "plot"}
    <Chart label={output.title} series={output.series} />
  {:else if output.kind === "bars"}
    <Bars bars={output.bars.map(({ label, value }) => ({ label, value: Math.abs(value), text: textOf(value) }))} />
  {:else if output.kind === "heatmap"}
    <div class="map">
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

  .map {
    max-width: 26rem;
  }
</style>
