<script lang="ts">
  import type { StepNode } from "../../../src/profiling/index.ts";
  import { captionOf, nameOf, shapeText, titleOf } from "./captions.ts";

  const { nodes, index }: { nodes: readonly StepNode[]; index: number } = $props();

  const node = $derived(nodes[index]);

  function sourceOf(from: number | undefined): string {
    if (from === undefined) return "";
    const { name, part, phase } = nodes[from];
    const kept = node.phase === "backward" && phase !== "backward";
    return `${kept ? "kept from" : "from"} ${name}${part === node.part ? "" : ` (${part})`}`;
  }
</script>

<p class="hint">
  {#if node.of !== undefined}
    Part of the derivative of {titleOf(nodes[node.of])}, {captionOf(nodes[node.of])}.
  {:else if node.phase === "backward"}
    It has no forward node, since nothing would read that one's result.
  {:else if node.phase === "again"}
    Backward works this out again, so that it need not be kept.
  {/if}
  {#if typeof node.epilogue === "object"}
    Addition is fused into it: {node.epilogue.length > 1 ? "the last inputs are" : "the last input is"} added as the
    result is stored.
  {:else if node.epilogue === "accumulate"}
    The result is added to what is there.
  {/if}
</p>
<dl>
  {#each node.inputs as input, at (at)}
    <dt>Reads</dt>
    <dd><code>{shapeText(input)}</code> {nameOf(input) ?? sourceOf(input.from)}</dd>
  {/each}
  {#each node.outputs as output, at (at)}
    <dt>Writes</dt>
    <dd><code>{shapeText(output)}</code> {nameOf(output) ?? ""}</dd>
  {/each}
</dl>

<style>
  p:empty {
    display: none;
  }

  dl {
    display: grid;
    grid-template-columns: auto minmax(0, 1fr);
    gap: 0.1rem 0.75rem;
    font-size: 0.85rem;
    overflow-wrap: anywhere;
  }

  dt {
    color: var(--muted);
  }

  code {
    font-weight: 600;
  }
</style>
