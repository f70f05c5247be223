<script lang="ts" module>
  export interface Series {
    readonly label: string;
    readonly points: readonly (readonly [x: number, y: number])[];
    readonly dots?: boolean;
  }
</script>

<script lang="ts">
  import { untrack } from "svelte";
  import { MediaQuery } from "svelte/reactivity";
  import type UPlot from "uplot";
  import "uplot/dist/uPlot.min.css";

  interface Props {
    /** What a screen reader says in the picture's place. */
    label: string;
    /** Coloured in order, by --series-1 to --series-6. */
    series: readonly Series[];
    /** Where the x axis ends. Default: at the last point. */
    end?: number;
    height?: string;
    legend?: boolean;
  }

  const { label, series, end, height = "14rem", legend = series.length > 1 }: Props = $props();

  const dark = new MediaQuery("prefers-color-scheme: dark");
  const kinds = $derived(series.map(({ dots }) => (dots ? "." : "-")).join(""));
  const size = $state({ width: 0, height: 0 });

  const empty = $derived(series.every(({ points }) => points.length === 0));
  /** The library loads with the first point, so the first screen does without it. */
  let Plot = $state.raw<typeof UPlot>();
  $effect(() => {
    if (!empty) import("uplot").then((module) => (Plot = module.default));
  });

  function columns({ points }: Series): UPlot.AlignedData {
    return [points.map(([x]) => x), points.map(([, y]) => (Number.isFinite(y) ? y : null))];
  }

  function tick(value: number): string {
    return value !== 0 && Math.abs(value) < 0.01
      ? `${Number(value.toPrecision(2)).toExponential()}`
      : `${Number(value.toPrecision(4))}`;
  }

  function draw(element: HTMLElement): (() => void) | undefined {
    if (!Plot || empty) return undefined;
    const { join, rangeNum } = Plot;
    // A canvas does not follow CSS, so the chart is made again when the theme changes.
    void dark.current;
    const style = getComputedStyle(element);
    const colour = (name: string): string => style.getPropertyValue(`--${name}`);
    const axis = { stroke: colour("muted"), font: `13px ${style.fontFamily}`, ticks: { show: false } };
    const lines = [...kinds].map((kind, index): UPlot.Series => {
      const stroke = colour(`series-${(index % 6) + 1}`);
      // A line needs two points, so the first is a dot.
      const isAlone = (): boolean => untrack(() => series[index]?.points.length === 1);
      if (kind === "-") return { stroke, width: 2, spanGaps: true, points: { show: isAlone, size: 6, fill: stroke } };
      return { paths: () => null, points: { show: true, size: 9, width: 1, fill: stroke, stroke: colour("card") } };
    });
    const options: UPlot.Options = {
      width: element.clientWidth,
      height: element.clientHeight,
      padding: [8, 22, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { time: false, range: (_, least, most) => [Math.min(0, least), end ?? (most || 1)] },
        y: { range: (_, least, most) => (most === null ? [0, 1] : rangeNum(least, most, 0.1, true)) },
      },
      axes: [
        {
          ...axis,
          size: 26,
          grid: { show: false },
          filter: (_, at) => at.map((x) => (x % 1 === 0 ? x : null)),
        },
        {
          ...axis,
          size: 48,
          grid: { stroke: colour("line"), width: 1 },
          values: (_, at) => at.map(tick),
        },
      ],
      series: [{}, ...lines],
    };
    const chart = new Plot(options, [[], ...lines.map(() => [])], element);
    $effect(() => {
      void end;
      if (series.length === lines.length && lines.length > 0) chart.setData(join(series.map(columns)));
    });
    $effect(() => {
      if (size.width > 0) chart.setSize({ ...size });
    });
    return () => chart.destroy();
  }
</script>

<div>
  <div class="frame" style:height bind:clientWidth={size.width} bind:clientHeight={size.height}>
    <div class={["chart", { empty }]} role="img" aria-label={label} {@attach draw}></div>
  </div>
  {#if legend}
    <p class="legend hint">
      {#each series as line, index (index)}
        <span class={["key", { dot: line.dots }]} style:--key="var(--series-{(index % 6) + 1})">{line.label}</span>
      {/each}
    </p>
  {/if}
</div>

<style>
  .frame {
    position: relative;
  }

  .chart {
    position: absolute;
    inset: 0;
    overflow: hidden;
  }

  .empty {
    background: linear-gradient(var(--line) 1px, transparent 0) 0 12.5% / 100% 25%;
  }

  .legend {
    display: flex;
    flex-wrap: wrap;
    justify-content: center;
    gap: 0 1rem;
    overflow-wrap: anywhere;
  }
</style>
