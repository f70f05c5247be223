<script lang="ts">
  import { rewardCode } from "../rewards/code.ts";
  import { route } from "../shell/route.svelte.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { isPuzzle } from "../toys/toys.ts";
  import { counted, formatBytes } from "../ui/format.ts";
  import type { Forecast } from "./forecast.svelte.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import type { Stage } from "./stage.svelte.ts";
  import { STAGES } from "./stages.ts";

  const { stage, forecast }: { stage: Stage; forecast: Forecast } = $props();

  const FITS = {
    fits: "It fits on this GPU, in",
    doubtful: "It may not fit on this GPU, since it needs",
    "too large": "It does not fit on this GPU, since it needs",
  };

  const { run, shownRun, resumable } = $derived(stage);
  const elsewhere = $derived(pipeline.busy !== undefined && !run?.busy);
  const isUnread = $derived(Boolean(stage.form.rewardCode && !rewardCode.mayRun(stage.form.rewardCode)) && !run?.busy);
  const disabled = $derived(gpu.missing || elsewhere || isUnread);
  const isFinished = $derived(shownRun?.phase === "finished");
  /** One that stopped early would only stop again. */
  const extensible = $derived(isFinished && !run?.stranded && run?.step === run?.totalSteps);
  /** A model that sorts or adds has answers to reward, and none to prefer. */
  const puzzle = $derived(stage.task === "sft" && isPuzzle(run?.toy) ? run.toy : undefined);
  const next = $derived(isFinished && route.shows("stages") && (puzzle ? "grpo" : STAGES[stage.task].next));
  const onward = $derived.by(() => {
    if (puzzle) return { from: stage.task, data: puzzle };
    return next && pipeline.stages[next].form.at({}).origin === stage.task ? { from: stage.task } : {};
  });

  // One button starts, pauses and resumes, so that it keeps the keyboard's focus.
  const label = $derived.by(() => {
    if (run?.busy) return "Pause";
    if (resumable) return "Resume";
    return run?.folder ? "Train a new model" : "Start training";
  });

  /** A click changes what these buttons do, so the second of a double click would undo or overdo the first. */
  function single(act: () => void): (event: MouseEvent) => void {
    return ({ detail }) => detail < 2 && act();
  }

  const status = $derived.by(() => {
    if (elsewhere && pipeline.busy) return `${STAGES[pipeline.busy].label} is training. Pause it to train here.`;
    if (run?.phase === "preparing") return run.progress?.what ?? "Preparing…";
    if (run?.phase === "training") return run.pausing ? "Saving a checkpoint…" : "Training";
    if (shownRun?.isElsewhere) return "In use in another tab";
    if (isUnread) return "Its reward's code must be read and allowed first.";
    if (isFinished) return "Finished";
    if (resumable) return resumable.phase === "paused" ? "Paused" : "Failed";
    const { outlook } = forecast;
    return outlook && !forecast.isStale ? `${FITS[outlook.fit]} ${formatBytes(outlook.gpuBytes)}.` : "";
  });
</script>

<div class="row">
  <button
    type="button"
    class={{ primary: !next }}
    {disabled}
    onclick={single(() => (run?.busy ? run.pause() : stage.advance()))}
  >
    {label}
  </button>
  {#if next}
    <a class="next" href={pipeline.linkTo(next, onward)}>Go on to {STAGES[next].label}</a>
  {:else if !isFinished && !shownRun?.stranded && route.shows("step")}
    <button type="button" {disabled} aria-disabled={run?.busy} onclick={() => !run?.busy && stage.advance(true)}>
      Step
    </button>
  {/if}
  {#if run?.phase === "preparing"}
    <button type="button" onclick={single(() => run.release())}>Cancel</button>
  {:else if resumable}
    <button type="button" {disabled} onclick={single(() => stage.start())}>Start over</button>
  {:else if run && extensible}
    <button type="button" {disabled} onclick={single(() => stage.extend())}>
      Train {counted(run.step, "more step")}
    </button>
  {/if}
  <p role="status">{status}</p>
  {#if run?.progress}
    <progress aria-label={run.progress.what} value={run.progress.done} max={run.progress.total}></progress>
  {/if}
</div>

<style>
  button:first-child {
    min-width: 9.5rem;
  }

  .next {
    display: grid;
    align-items: center;
    min-height: 2.75rem;
    padding: 0 1.1rem;
    border-radius: 0.5rem;
    background: var(--accent);
    color: var(--on-accent);
    font-weight: 600;
    text-decoration: none;
  }

  p[role="status"] {
    margin-left: auto;
    color: var(--muted);
    font-size: 0.9rem;
  }

  progress {
    width: 6rem;
  }
</style>
