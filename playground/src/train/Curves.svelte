<script lang="ts">
  import Chart from "../ui/Chart.svelte";
  import type { Run } from "./run.svelte.ts";
  import type { Task } from "./stages.ts";

  const { run, task }: { run: Run; task: Task } = $props();

  /** Each chart's lines: their labels, and their names in the metrics. */
  const charts: Record<string, Record<string, string>> = $derived({
    ...(task === "dpo" && {
      Rewards: { Chosen: "rewards/chosen", Rejected: "rewards/rejected" },
      "Pairs in the right order": { Accuracy: "rewards/accuracies" },
    }),
    "Learning rate": { Rate: "learning_rate" },
    "Gradient norm": { Norm: "grad_norm" },
  });
</script>

<div class="curves">
  {#each Object.entries(charts) as [title, lines] (title)}
    <figure>
      <figcaption class="hint">{title}</figcaption>
      <Chart
        label="{title}, by step"
        series={Object.entries(lines).map(([label, metric]) => ({ label, points: run.curve(metric) }))}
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
