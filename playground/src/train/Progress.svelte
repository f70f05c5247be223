<script lang="ts">
  import type { Support } from "../../src/browser/index.ts";
  import { formatBytes, formatCount, formatDuration } from "./format.ts";
  import LossChart from "./LossChart.svelte";
  import type { Run } from "./run.svelte.ts";

  const { run, support }: { run: Run | undefined; support: Support | undefined } = $props();

  const NONE = "–";
  const plan = $derived(run?.start?.plan);
  const device = $derived(run?.start ?? (support?.supported ? support : undefined));
  const figures = $derived({
    Step: run && plan ? `${formatCount(run.step)} of ${formatCount(plan.totalSteps)}` : NONE,
    "Tokens/s": run?.tokensPerSecond ? formatCount(run.tokensPerSecond) : NONE,
    "Time left": run?.secondsLeft ? formatDuration(run.secondsLeft) : NONE,
    Parameters: plan ? formatCount(plan.parameters) : NONE,
    "GPU memory": plan ? formatBytes(plan.gpuBytes) : NONE,
  });
</script>

<div class={["losses", { empty: !run?.losses.length }]}>
  <p class="loss">Loss <strong>{run?.losses.at(-1)?.loss.toFixed(3) ?? NONE}</strong></p>
  <p class="validation">Validation <strong>{run?.validation.at(-1)?.loss.toFixed(3) ?? NONE}</strong></p>
</div>
<LossChart losses={run?.losses ?? []} validation={run?.validation ?? []} totalSteps={plan?.totalSteps} />
<dl>
  {#each Object.entries(figures) as [name, value] (name)}
    <div>
      <dt class="hint">{name}</dt>
      <dd>{value}</dd>
    </div>
  {/each}
</dl>
{#if device}
  <p class="hint">
    Adapter: {device.adapter}.
    {#if device.software}
      This is software: the CPU stands in for a GPU, so training is slow.
    {/if}
  </p>
{/if}
{#each run?.notes ?? [] as note (note)}
  <p class="hint note">{note}</p>
{/each}

<style>
  .losses {
    display: flex;
    flex-wrap: wrap;
    align-items: baseline;
    gap: 0 1.5rem;
    color: var(--muted);
    font-variant-numeric: tabular-nums;
  }

  strong {
    color: var(--ink);
    font-weight: 600;
  }

  .loss strong {
    font-size: 2rem;
    letter-spacing: -0.02em;
    line-height: 1.1;
  }

  .empty strong {
    color: var(--edge);
    font-weight: 300;
  }

  /* These marks are the chart's legend. */
  .losses p::before {
    content: "";
    display: inline-block;
    width: var(--width, 1rem);
    height: var(--height, 3px);
    margin-right: 0.5rem;
    border-radius: 1rem;
    background: var(--colour, var(--accent));
    vertical-align: middle;
  }

  .validation {
    --width: 0.55rem;
    --height: 0.55rem;
    --colour: var(--validation);
  }

  dl {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(6.25rem, 1fr));
    gap: 0.75rem 0.5rem;
    padding-top: 1rem;
    border-top: 1px solid var(--line);
    font-variant-numeric: tabular-nums;
  }

  .note {
    white-space: pre-wrap;
    overflow-wrap: anywhere;
  }
</style>
