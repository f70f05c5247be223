<script lang="ts">
  import type { RunPlan } from "../../../src/runs/index.ts";
  import Chart from "../ui/Chart.svelte";
  import { formatBytes, formatCount, formatDuration } from "../ui/format.ts";
  import type { RunView } from "./run-view.svelte.ts";

  interface Props {
    run: RunView | undefined;
    /** What the run is called. */
    name?: string;
    plan: RunPlan | undefined;
    device: { adapter: string; software: boolean } | undefined;
    /** What the empty chart says. */
    hint: string;
    /** An evaluation is to come. */
    validates?: boolean;
    showsFigures?: boolean;
    /** The headline is the reward, and not the loss. */
    byReward?: boolean;
  }

  const { run, name, plan, device, hint, validates = false, showsFigures = true, byReward = false }: Props = $props();

  const NONE = "–";
  const SPEEDS = { token: "Tokens/s", frame: "Frames/s", row: "Rows/s" };
  const [metric, label] = $derived(byReward ? ["reward", "Mean reward"] : ["loss", "Loss"]);
  const training = $derived(run?.curve(metric) ?? []);
  const validation = $derived(run?.curve(`eval_${metric}`) ?? []);
  /** The last logged step, and the share of its groups whose rewards were all equal. */
  const [loggedStep, equalShare] = $derived(run?.curve("frac_reward_zero_std").at(-1) ?? []);
  const figures = $derived({
    Step: run?.totalSteps ? `${formatCount(run.step)} of ${formatCount(run.totalSteps)}` : NONE,
    [SPEEDS[run?.start?.unit ?? "token"]]: run?.pace ? formatCount(run.pace.tokensPerSecond) : NONE,
    "Time left": run?.pace?.secondsLeft ? formatDuration(run.pace.secondsLeft) : NONE,
    Parameters: plan ? formatCount(plan.parameters) : NONE,
    "GPU memory": plan ? formatBytes(plan.gpuBytes) : NONE,
  });

  function latest(curve: [number, number][]): string {
    // A loss that is not finite comes back from JSON as null.
    return curve.length > 0 ? Number(curve.at(-1)?.[1] ?? Number.NaN).toFixed(3) : NONE;
  }
</script>

<div class={["losses", { empty: training.length === 0 }]}>
  <p class="key loss">{label} <strong>{latest(training)}</strong></p>
  {#if training.length === 0 || validates || validation.length > 0}
    <p class="key dot" style:--key="var(--series-2)">Validation <strong>{latest(validation)}</strong></p>
  {/if}
  {#if name}
    <p class="hint name">{name}</p>
  {/if}
</div>
<div class="plot">
  <Chart
    label="Training and validation {metric}, by step"
    series={[
      { label, points: training },
      { label: "Validation", points: validation, dots: true },
    ]}
    end={run?.totalSteps}
    height="clamp(11rem, 20vw, 14rem)"
    legend={false}
  />
  {#if training.length === 0}
    <p class="hint">{hint}</p>
  {/if}
</div>
{#if equalShare === 1}
  <p class="offer">
    Nothing was learnt in step {formatCount(loggedStep ?? 0)}: in every group, all completions got the same reward. GRPO
    needs some to be better than others. If the model always fails, start from one that is right now and then, or give
    partial credit. If it always succeeds, it needs a harder task.
  </p>
{/if}
{#if showsFigures}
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
{/if}
{#each run?.notes ?? [] as note (note)}
  <p class="hint note">{note}</p>
{/each}

<style>
  .name {
    margin-left: auto;
    overflow-wrap: anywhere;
  }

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
    color: var(--muted);
    font-weight: 300;
  }

  .plot {
    position: relative;
  }

  .plot p {
    position: absolute;
    top: 45%;
    left: 52%;
    width: min(24rem, 72%);
    padding: 0.5rem 0.75rem;
    background: var(--card);
    text-align: center;
    translate: -50% -50%;
  }

  dl {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(5.75rem, 1fr));
    gap: 0.75rem 0.5rem;
    padding-top: 1rem;
    border-top: 1px solid var(--line);
    font-variant-numeric: tabular-nums;
  }
</style>
