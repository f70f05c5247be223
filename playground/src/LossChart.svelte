<script lang="ts">
  import { MediaQuery } from "svelte/reactivity";
  import UPlot from "uplot";
  import "uplot/dist/uPlot.min.css";
  import type { Point } from "./run.svelte.ts";

  interface Props {
    losses: readonly Point[];
    validation: readonly Point[];
    totalSteps: number | undefined;
  }

  const { losses, validation, totalSteps }: Props = $props();

  const dark = new MediaQuery("prefers-color-scheme: dark");
  let width = $state(0);
  let height = $state(0);

  function columns(points: readonly Point[]): UPlot.AlignedData {
    return [points.map(({ step }) => step), points.map(({ loss }) => (Number.isFinite(loss) ? loss : null))];
  }

  function draw(element: HTMLElement): () => void {
    // A canvas does not follow CSS, so the chart is made again when the theme changes.
    void dark.current;
    const style = getComputedStyle(element);
    const colour = (name: string): string => style.getPropertyValue(`--${name}`);
    const axis = { stroke: colour("muted"), font: `12px ${style.fontFamily}`, ticks: { show: false } };
    const dots = { show: true, size: 9, width: 1, fill: colour("validation"), stroke: colour("card") };
    const options: UPlot.Options = {
      width: element.clientWidth,
      height: element.clientHeight,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { time: false, range: () => [0, totalSteps ?? 1] },
        y: { range: (_, least, most) => (most ? [Math.floor(least), Math.floor(most) + 1] : [0, 6]) },
      },
      axes: [
        {
          ...axis,
          size: 26,
          grid: { show: false },
          filter: (_, at) => at.map((step) => (totalSteps && step % 1 === 0 ? step : null)),
        },
        { ...axis, size: 34, grid: { stroke: colour("line"), width: 1 } },
      ],
      series: [
        {},
        { stroke: colour("accent"), width: 2, spanGaps: true, points: { show: false } },
        { paths: () => null, points: dots },
      ],
    };
    const chart = new UPlot(options, [[], [], []], element);
    $effect(() => chart.setData(UPlot.join([columns(losses), columns(validation)])));
    $effect(() => {
      if (width > 0) chart.setSize({ width, height });
    });
    return () => chart.destroy();
  }
</script>

<div class="frame" bind:clientWidth={width} bind:clientHeight={height}>
  <div class="chart" role="img" aria-label="Training and validation loss, by step" {@attach draw}></div>
  {#if losses.length === 0}
    <p class="hint">The loss measures how surprised the model is by the next byte. Watch it fall, step by step.</p>
  {/if}
</div>

<style>
  .frame {
    position: relative;
    display: grid;
    place-items: center;
    height: clamp(12rem, 24vw, 16rem);
  }

  .chart {
    position: absolute;
    inset: 0;
    overflow: hidden;
  }

  p {
    position: relative;
    max-width: min(24rem, 75%);
    padding: 0.5rem 0.75rem;
    background: var(--card);
    text-align: center;
  }
</style>
