<script lang="ts">
  import { gpu } from "../../shell/support.svelte.ts";
  import Chart from "../../ui/Chart.svelte";
  import { formatDuration } from "../../ui/format.ts";
  import { clips } from "./clips.svelte.ts";
  import Hearing from "./Hearing.svelte";
  import { training } from "./training.svelte.ts";

  const { action } = training;
  const count = $derived(clips.labelled.length);
  /** A voice takes longer to learn than the tunes. */
  const steps = $derived(training.typedSteps ?? (clips.labelled.every(({ synthetic }) => synthetic) ? 50 : 100));
  const status = $derived.by(() => {
    if (action.busy) return training.step > 0 ? "Training…" : "Preparing… A first run also compiles its shaders.";
    if (gpu.missing) return "Training needs WebGPU.";
    if (count === 0) return "Give at least one clip its text.";
    if (training.ending) return `${training.ending} at step ${training.step}.`;
    return `It will learn from the ${count === 1 ? "one clip that has" : `${count} clips that have`} a text.`;
  });
  const series = $derived([
    { label: "CTC loss, for each clip", points: training.curve("ctc_loss") },
    { label: "TDT loss, for each piece", points: training.curve("rnnt_loss") },
  ]);

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (!action.busy) training.begin(clips.labelled, steps);
  }
</script>

<fieldset class="card" aria-label="Recogniser">
  <form class="row" onsubmit={submit}>
    <button type="submit" class="primary" disabled={gpu.missing || count === 0} aria-disabled={action.busy}>
      Train
    </button>
    <button type="button" aria-disabled={!action.busy} onclick={() => action.stop()}>Stop</button>
    <label class="row hint">
      Steps
      <input
        type="number"
        required
        min="1"
        max="100000"
        bind:value={() => (training.typedSteps === null ? null : steps), (typed) => (training.typedSteps = typed)}
      >
    </label>
    <p class="hint" role="status">{status}</p>
  </form>
  {#if action.problem}
    <p class="problem" role="alert">{action.problem}</p>
  {/if}
  {#if action.busy && training.totalSteps}
    <label class="row hint">
      <progress value={training.step} max={training.totalSteps}></progress>
      Step {training.step} of {training.totalSteps}{training.pace
        ? `, ${formatDuration(training.pace.secondsLeft)} left`
        : ""}
    </label>
  {/if}
  {#if training.lines.length > 0}
    <Chart label="Each head's loss, by step" {series} end={training.totalSteps} height="8rem" />
  {/if}
  {#each training.notes as note (note)}
    <p class="hint note">{note}</p>
  {/each}
  {#if clips.chosen}
    <Hearing clip={clips.chosen} />
  {/if}
</fieldset>

<style>
  fieldset {
    min-width: 0;
  }

  label input {
    width: 5.5rem;
    color: var(--ink);
  }
</style>
