<script lang="ts">
  import type { StepNode } from "../../../src/profiling/index.ts";
  import { captionOf, titleOf } from "./captions.ts";
  import { type Box, ladderOf } from "./ladder.ts";

  interface Props {
    nodes: readonly StepNode[];
    part: string;
    /** The node whose inputs are marked. */
    active: number | undefined;
    onpoint(index: number): void;
    onopen(index: number): void;
  }

  const { nodes, part, active, onpoint, onopen }: Props = $props();

  /** In rem. */
  const [SLOT, HEIGHT, TRACK] = [3.7, 2.6, 0.45];

  const ladder = $derived(ladderOf(nodes, part));
  const sources = $derived(new Set(nodes[active ?? -1]?.inputs.map(({ from }) => from)));
  const [left, right] = $derived(
    [0, 1].map(
      (side) => 0.4 + TRACK * Math.max(0, ...ladder.edges.map(({ to, track }) => (to.side === side ? track : 0))),
    ),
  );
  const middle = ({ slot }: Box): number => SLOT * slot + HEIGHT / 2;

  let pixels = $state(0);
  const width = $derived(pixels / Number.parseFloat(getComputedStyle(document.documentElement).fontSize));
  const narrow = $derived(width < 30);
  const gap = $derived(narrow ? 0.5 : 2.5);
  const boxWidth = $derived(Math.max(0, (width - gap - left - right) / 2));
  const leftOf = (side: number): number => left + side * (boxWidth + gap);

  function headingOf(node: StepNode, count: number): string {
    const title = narrow ? titleOf(node).replace(" backward", "") : titleOf(node);
    return `${title}${count > 1 ? ` × ${count}` : ""}${node.phase === "again" ? ", again" : ""}`;
  }

  function pathOf({ from, to, track }: (typeof ladder.edges)[number]): string {
    const toward = Math.sign(to.slot - from.slot);
    if (track === 0) {
      return `M${leftOf(from.side) + boxWidth / 2} ${middle(from) + (toward * HEIGHT) / 2} V${middle(to) - (toward * HEIGHT) / 2}`;
    }
    const [edge, outward] = from.side === 0 ? [left, -1] : [width - right, 1];
    const [start, end] = [middle(from) + 0.4 * toward, middle(to) - 0.4 * toward];
    return `M${edge} ${start} h${outward * (0.3 + TRACK * track)} V${end} H${edge}`;
  }
</script>

<div class="sides" style:padding-inline="{left}rem {right}rem">
  <h3>{part === "Update" ? "Optimizer" : "Forward"} ↓</h3>
  {#if part !== "Update"}
    <h3 class="backward">Backward ↑</h3>
  {/if}
</div>
<div class="ladder" style:height="{SLOT * (ladder.slots - 1) + HEIGHT}rem" bind:clientWidth={pixels}>
  <svg viewBox="0 0 {width} {SLOT * (ladder.slots - 1) + HEIGHT}" aria-hidden="true">
    <marker
      id="arrow"
      viewBox="0 0 4 4"
      refX="4"
      refY="2"
      markerUnits="userSpaceOnUse"
      markerWidth="0.45"
      markerHeight="0.45"
      orient="auto"
    >
      <path d="M0 0L4 2L0 4z" />
    </marker>
    {#each ladder.rungs.filter(({ joined }) => joined) as { slot, slots } (slot)}
      <rect
        x={left - 0.25}
        y={SLOT * slot - 0.25}
        width={Math.max(0, width - left - right + 0.5)}
        height={SLOT * (slots - 1) + HEIGHT + 0.5}
        rx="0.6"
      />
    {/each}
    {#each ladder.edges as edge, index (index)}
      <path class={["edge", { lit: edge.to.index === active }]} d={pathOf(edge)} marker-end="url(#arrow)" />
    {/each}
  </svg>
  {#each ladder.boxes as { index, side, slot, count } (index)}
    {const node = $derived(nodes[index])}
    {const title = $derived(count === 0 ? `from ${node.part}` : headingOf(node, count))}
    {const caption = $derived(count === 0 ? titleOf(node) : captionOf(node))}
    <button
      type="button"
      class={[node.phase, { outside: count === 0, active: index === active, source: sources.has(index) }]}
      aria-label="{node.phase}: {title}, {caption}"
      style:inset="{SLOT * slot}rem auto auto {leftOf(side)}rem"
      style:width="{boxWidth}rem"
      style:height="{HEIGHT}rem"
      onpointerenter={() => onpoint(index)}
      onfocus={() => onpoint(index)}
      onclick={() => onopen(index)}
    >
      <strong>{title}</strong>
      <span>{caption}</span>
    </button>
  {/each}
</div>

<style>
  .sides {
    display: grid;
    grid-template-columns: 1fr 1fr;
    color: var(--side);
    text-align: center;
  }

  h3,
  button {
    --side: var(--series-1);
  }

  .backward {
    --side: var(--series-2);
  }

  h3,
  strong {
    color: var(--side);
  }

  .ladder {
    position: relative;
  }

  svg {
    width: 100%;
    height: 100%;
    overflow: visible;
    fill: var(--edge);
  }

  rect {
    fill: var(--page);
  }

  .edge {
    fill: none;
    stroke: var(--edge);
    stroke-width: 0.08;
    stroke-linejoin: round;
  }

  .lit {
    stroke: var(--ink);
    stroke-width: 0.12;
  }

  button {
    position: absolute;
    min-height: 0;
    padding: 0 0.3rem;
    border-color: color-mix(in srgb, var(--side) 55%, var(--card));
    background: var(--card);
    font-size: clamp(0.72rem, 2.8vw, 0.85rem);
    line-height: 1.3;
  }

  button > * {
    display: block;
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: nowrap;
  }

  span {
    color: var(--muted);
  }

  .outside {
    --side: var(--muted);
    border-color: var(--line);
    border-radius: 2rem;
  }

  .active {
    border: 2px solid var(--ink);
  }

  .source {
    border: 2px dashed var(--side);
  }
</style>
