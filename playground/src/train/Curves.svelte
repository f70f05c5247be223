<script lang="ts">
  import Chart from "../ui/Chart.svelte";
  import type { RunView } from "./run-view.svelte.ts";

  /** With `all`, every other metric gets a chart too. */
  const { run, all = false }: { run: RunView; all?: boolean } = $props();

  /** Each chart's lines: their labels, and their names in the metrics. */
  const USUAL: Record<string, Record<string, string>> = {
    "Share of groups with equal rewards": { Share: "frac_reward_zero_std" },
    Rewards: { Chosen: "rewards/chosen", Rejected: "rewards/rejected" },
    "Pairs in the right order": { Accuracy: "rewards/accuracies" },
    "Learning rate": { Rate: "learning_rate" },
    "Gradient norm": { Norm: "grad_norm" },
  };
  const headline = $derived(run.hasGroups ? "reward" : "loss");
  const shown = $derived(["step", headline, `eval_${headline}`, ...Object.values(USUAL).flatMap(Object.values)]);

  const charts = $derived.by(() => {
    const logged = new Set(run.lines.flatMap(Object.keys));
    const usual = Object.entries(USUAL).filter(([, lines]) => Object.values(lines).some((name) => logged.has(name)));
    const others = [...logged].filter((name) => all && !shown.includes(name));
    return [...usual, ...others.map((name) => [name, { [name]: name }] as const)];
  });
</script>

<div class="curves">
  {#each charts as [title, lines] (title)}
    <figure>
      <figcaption class="hint">{title}</figcaption>
      <Chart
        label="{title}, by step"
        series={Object.entries(lines).map(([label, metric]) => ({
          label,
          points: run.curve(metric),
          dots: metric.startsWith("eval_"),
        }))}
        end={run.totalSteps}
        height="7.5rem"
      />
    </figure>
  {/each}
</div>

<style>
  .curves {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(100%, max(15rem, 40%)), 1fr));
    gap: 0.75rem 1rem;
    padding-top: 1rem;
    border-top: 1px solid var(--line);
  }
</style>
