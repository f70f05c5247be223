<script lang="ts">
  import Curves from "../train/Curves.svelte";
  import Progress from "../train/Progress.svelte";
  import Samples from "../train/Samples.svelte";
  import { formatCount } from "../ui/format.ts";
  import Completions from "./Completions.svelte";
  import { Connection } from "./served-run.svelte.ts";

  const ENDINGS = {
    finished: "Finished at step",
    "stopped-early": "Stopped early, for lack of improvement, at step",
    cancelled: "Stopped at step",
    "already-finished": "Already finished at step",
  };

  const connection = new Connection();
  const run = $derived(connection.run);
  const { start, ending, progress, checkpoint } = $derived(run);

  const status = $derived.by(() => {
    if (ending?.type === "end") return `${ENDINGS[ending.status]} ${formatCount(ending.step)}`;
    if (ending) return "Failed";
    if (connection.isLost) return "Cannot be reached";
    if (progress) return `${progress.what}: ${Math.floor((100 * progress.done) / Math.max(1, progress.total))}%`;
    return start ? "Training" : "Preparing";
  });

  const facts = $derived(
    [
      start?.model,
      start && `${formatCount(start.plan.tokensPerStep)} ${start.unit ?? "token"}s a step`,
      start && start.plan.gpus > 1 && `${start.plan.gpus} ranks`,
      checkpoint && `saved at step ${formatCount(checkpoint.step)}`,
    ].filter(Boolean),
  );
</script>

<svelte:head>
  <title>{status} · shadergrad</title>
</svelte:head>

<main class="stack">
  <header>
    <div>
      <h1>{start?.out ?? "shadergrad"}</h1>
      <p class="lead">{facts.join(" · ")}</p>
    </div>
    <p class={["status", { live: !ending && !connection.isLost }]} role="status">{status}</p>
  </header>
  {#if ending?.type === "failure"}
    <p class="problem" role="alert">{ending.message}</p>
  {:else if connection.isLost && !ending}
    <p class="problem" role="alert">
      The runner does not answer. It may have been killed, or the tunnel to it has closed. This is the last that it
      sent, and the page keeps trying.
    </p>
  {/if}
  <section class="card" aria-label="Training">
    <Progress {run} plan={start?.plan} device={start} byReward={run.hasGroups} hint="No step has been logged yet." />
    {#if run.lines.length > 0}
      <Curves {run} all />
    {/if}
  </section>
  {#if run.completions}
    <Completions {...run.completions} />
  {/if}
  {#if run.samples.length > 0}
    <Samples {run} />
  {/if}
</main>

<style>
  main {
    max-width: 64rem;
    margin: 0 auto;
    padding: 1.5rem clamp(0.75rem, 3vw, 2rem) 4rem;
  }

  header {
    display: flex;
    flex-wrap: wrap;
    align-items: center;
    justify-content: space-between;
    gap: 0.75rem 2rem;
    overflow-wrap: anywhere;
  }

  .status {
    padding: 0.3rem 0.9rem;
    border-radius: 1rem;
    background: var(--line);
    font-weight: 600;
  }

  .live {
    background: var(--accent-wash);
    color: var(--accent);
  }
</style>
