<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import { formatCount } from "../ui/format.ts";
  import Heatmap, { paint } from "../ui/Heatmap.svelte";
  import { worker } from "../worker/client.ts";
  import Pending from "./Pending.svelte";
  import type { PartProps } from "./part.ts";

  const { passage }: PartProps = $props();

  const attention = new Answer(
    () => passage,
    (question, signal) => worker.ask("mapAttention", [question], signal),
  );

  /** The address counts from 1. */
  function indexIn(param: string | undefined, count: number): number {
    return Math.max(1, Math.min(count, Math.floor(Number(param)) || 1)) - 1;
  }
</script>

<Pending answer={attention} waiting="Reading the text…" />
{#if attention.value}
  {const { labels, maps, total } = $derived(attention.value)}
  {const asked = $derived(indexIn(route.params.layer, maps.length))}
  {const layer = $derived(maps[asked].length > 0 ? asked : maps.findIndex((heads) => heads.length > 0))}
  {const head = $derived(indexIn(route.params.head, maps[layer].length))}
  <div class="stack halves" aria-busy={attention.busy}>
    <section class="card">
      <div>
        <h2>Every head</h2>
        <p class="hint">A head lets each token draw on those before it. Pick one to see which.</p>
      </div>
      <div class="layers" role="radiogroup" aria-label="Heads">
        {#each maps as heads, row (row)}
          <div>
            <p class="hint">Layer {row + 1}{heads.length > 0 ? "" : " has no attention"}</p>
            <div class="heads" style:--size={heads.length > 4 ? "4rem" : "6.5rem"}>
              {#each heads as map, column (column)}
                <div class="head" title="Head {column + 1}">
                  <canvas {@attach (canvas) => paint(canvas, map, labels.length)}></canvas>
                  <input
                    type="radio"
                    name="head"
                    aria-label="Layer {row + 1}, head {column + 1}"
                    checked={row === layer && column === head}
                    onchange={() => route.set({ layer: `${row + 1}`, head: `${column + 1}` })}
                  >
                </div>
              {/each}
            </div>
          </div>
        {/each}
      </div>
    </section>
    <section class="card">
      <div>
        <h2>Layer {layer + 1}, head {head + 1}</h2>
        <p class="hint">
          A row shows how one token shares its attention, 1 in all, among the columns.
          {#if total > labels.length}
            Only the first {labels.length} of {formatCount(total)} tokens are shown.
          {/if}
        </p>
      </div>
      <Heatmap
        label="Attention in layer {layer + 1}, head {head + 1}"
        values={maps[layer][head]}
        rows={labels}
        columns={labels}
      />
    </section>
  </div>
{/if}

<style>
  .halves {
    align-items: start;
  }

  .layers {
    display: grid;
    gap: 0.75rem;
    max-height: 21rem;
    margin: -0.4rem;
    padding: 0.4rem;
    overflow-y: auto;
  }

  .heads {
    display: grid;
    grid-template-columns: repeat(auto-fill, minmax(var(--size), 1fr));
    gap: 0.5rem;
  }

  .head {
    position: relative;
    border: 1px solid var(--line);
    aspect-ratio: 1;
  }

  .head:hover {
    border-color: var(--accent);
  }

  .head:has(:checked) {
    border-color: var(--ink);
    box-shadow: 0 0 0 1px var(--ink);
  }

  .head:has(:focus-visible) {
    outline: 2px solid var(--accent);
    outline-offset: 2px;
  }

  canvas,
  input {
    position: absolute;
    inset: 0;
    width: 100%;
    height: 100%;
    image-rendering: pixelated;
  }

  input {
    opacity: 0;
    cursor: pointer;
  }

  @media (width >= 52rem) {
    .halves {
      grid-template-columns: minmax(0, 1fr) minmax(0, 1.7fr);
    }

    .layers {
      max-height: 44rem;
    }
  }
</style>
