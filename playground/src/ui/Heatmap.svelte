<script lang="ts" module>
  import { MediaQuery } from "svelte/reactivity";

  const dark = new MediaQuery("prefers-color-scheme: dark");

  /** The finite value that lies furthest from zero, without its sign. */
  function extentOf(values: ArrayLike<number>): number {
    let most = 0;
    for (let i = 0; i < values.length; i++) if (Number.isFinite(values[i])) most = Math.max(most, Math.abs(values[i]));
    return most;
  }

  /** Draws one pixel a value, `width` to a row. In an attachment, it draws again when the theme changes. */
  export function paint(
    canvas: HTMLCanvasElement,
    values: ArrayLike<number>,
    width: number,
    extent = extentOf(values) || 1,
  ): void {
    void dark.current;
    [canvas.width, canvas.height] = [width, Math.ceil(values.length / (width || 1))];
    if (canvas.width * canvas.height === 0) return;
    const style = getComputedStyle(document.documentElement);
    const [above, below, neither] = ["--accent", "--series-2", "--muted"].map((name) =>
      [1, 3, 5].map((at) => Number.parseInt(style.getPropertyValue(name).slice(at, at + 2), 16)),
    );
    const image = new ImageData(canvas.width, canvas.height);
    for (let i = 0; i < values.length; i++) {
      const share = Math.abs(values[i]) / extent;
      image.data.set(Number.isNaN(share) ? neither : values[i] > 0 ? above : below, 4 * i);
      image.data[4 * i + 3] = share < 1 ? 255 * share : 255;
    }
    canvas.getContext("2d")?.putImageData(image, 0, 0);
  }
</script>

<script lang="ts">
  interface Props {
    /** What a screen reader says in the picture's place. */
    label: string;
    /** Row after row. */
    values: ArrayLike<number>;
    rows: readonly string[];
    columns: readonly string[];
  }

  const { label, values, rows, columns }: Props = $props();

  const LABEL_PIXELS = 12;
  const MOVES: Record<string, [down: number, right: number]> = {
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
  };

  let width = $state(0);
  let height = $state(0);
  let pointed = $state.raw<[row: number, column: number]>();

  const cursor = $derived(pointed && pointed[0] < rows.length && pointed[1] < columns.length ? pointed : undefined);
  const extent = $derived(extentOf(values));
  const signed = $derived(Array.from(values).some((value) => value < 0));
  const hasNaN = $derived(Array.from(values).some(Number.isNaN));

  const round = (value: number): number => Number(value.toPrecision(3));

  function goTo(row: number, column: number): void {
    const within = (index: number, count: number): number => Math.max(0, Math.min(count - 1, Math.floor(index)));
    pointed = [within(row, rows.length), within(column, columns.length)];
  }

  function point(event: PointerEvent & { currentTarget: HTMLElement }): void {
    const box = event.currentTarget.getBoundingClientRect();
    goTo(
      ((event.clientY - box.top) / box.height) * rows.length,
      ((event.clientX - box.left) / box.width) * columns.length,
    );
  }

  function move(event: KeyboardEvent): void {
    if (!Object.hasOwn(MOVES, event.key)) return;
    event.preventDefault();
    const [[row, column], [down, right]] = [cursor ?? [0, 0], MOVES[event.key]];
    goTo(row + down, column + right);
  }
</script>

{#snippet axis(names: readonly string[], pixels: number, active: number | undefined)}
  <!-- Where cells are smaller than a label, only every so many have one. -->
  {const stride = $derived(Math.ceil((LABEL_PIXELS * names.length) / (pixels || 300)))}
  {#each names as name, index (index)}
    {#if index === active || (index % stride === 0 && Math.abs(index - (active ?? -stride)) >= stride)}
      <span class={{ active: index === active }} style:--at="{(100 * (index + 0.5)) / names.length}%">{name}</span>
    {/if}
  {/each}
{/snippet}

<div>
  <div
    class="heatmap"
    style:--columns={columns.length}
    style:--rows={rows.length}
    style:--left={Math.min(10, Math.max(0, ...rows.map(({ length }) => length)))}
    style:--top={Math.min(10, Math.max(0, ...columns.map(({ length }) => length)))}
  >
    <div class={["columns", { upright: columns.every(({ length }) => length < 2) }]} aria-hidden="true">
      {@render axis(columns, width, cursor?.[1])}
    </div>
    <div class="rows" aria-hidden="true">{@render axis(rows, height, cursor?.[0])}</div>
    <button
      type="button"
      aria-label="{label}. The arrow keys read its values."
      style:aspect-ratio="{columns.length || 1} / {rows.length || 1}"
      bind:clientWidth={width}
      bind:clientHeight={height}
      onpointermove={point}
      onpointerdown={point}
      onkeydown={move}
      onfocus={() => goTo(...(cursor ?? [0, 0]))}
    >
      <canvas
        class={{ dense: columns.length > width }}
        {@attach (canvas) => paint(canvas, values, columns.length)}
      ></canvas>
      {#if cursor}
        <span
          class="cursor"
          style:top="{(100 * cursor[0]) / rows.length}%"
          style:left="{(100 * cursor[1]) / columns.length}%"
          style:width="{100 / columns.length}%"
          style:height="{100 / rows.length}%"
        ></span>
      {/if}
    </button>
  </div>
  <p class="legend hint">
    <span class="scale">{signed ? round(-extent) : 0}<span class={["ramp", { signed }]}></span>{round(extent)}</span>
    {#if hasNaN}
      <span>Grey cells are NaN.</span>
    {/if}
    <span aria-live="polite">
      {#if cursor}
        Row <code>{rows[cursor[0]]}</code>, column <code>{columns[cursor[1]]}</code>:
        <strong>{round(values[cursor[0] * columns.length + cursor[1]] ?? Number.NaN)}</strong>
      {:else}
        Point at a cell for its value.
      {/if}
    </span>
  </p>
</div>

<style>
  .heatmap {
    display: grid;
    grid-template: calc(var(--top) * 1ch + 0.7rem) auto / calc(var(--left) * 1ch + 0.5rem) minmax(
        0,
        calc(var(--columns) * 2.75rem)
      );
    color: var(--muted);
    font: 0.75rem / 1 var(--mono);
  }

  .columns,
  .rows {
    position: relative;
  }

  .columns {
    grid-column: 2;
  }

  :is(.columns, .rows) span {
    position: absolute;
    max-inline-size: 10ch;
    overflow: hidden;
    line-height: 1.3;
    text-overflow: ellipsis;
    white-space: pre;
  }

  .rows span {
    top: var(--at);
    right: 0.4rem;
    translate: 0 -50%;
  }

  .columns span {
    bottom: 0.3rem;
    left: var(--at);
    translate: -50%;
  }

  .columns:not(.upright) span {
    writing-mode: vertical-rl;
    rotate: 180deg;
  }

  .active,
  code,
  strong {
    color: var(--ink);
    font-weight: 600;
  }

  button {
    position: relative;
    width: 100%;
    min-height: min(var(--rows) * 1rem, 8rem);
    max-height: 48rem;
    padding: 0;
    border: 1px solid var(--line);
    border-radius: 0;
    cursor: crosshair;
  }

  canvas {
    position: absolute;
    inset: 0;
    width: 100%;
    height: 100%;
    image-rendering: pixelated;
  }

  /* With fewer pixels than columns, `pixelated` would skip some. */
  .dense {
    image-rendering: auto;
  }

  .cursor {
    position: absolute;
    outline: 2px solid var(--ink);
  }

  .legend {
    display: grid;
    margin-top: 0.5rem;
    font-variant-numeric: tabular-nums;
    overflow-wrap: anywhere;
  }

  .scale {
    display: flex;
    align-items: center;
    gap: 0.5rem;
  }

  .ramp {
    width: 6rem;
    height: 0.6rem;
    border: 1px solid var(--line);
    background: linear-gradient(to right, transparent, var(--accent));
  }

  .signed {
    background: linear-gradient(to right, var(--series-2), transparent, var(--accent));
  }
</style>
