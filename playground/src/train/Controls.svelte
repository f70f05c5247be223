<script lang="ts">
  import type { Run } from "./run.svelte.ts";

  interface Props {
    run: Run | undefined;
    disabled: boolean;
    onstart: () => void;
    onresume: () => void;
  }

  const { run, disabled, onstart, onresume }: Props = $props();

  const STATUS = {
    starting: "Compiling the kernels…",
    training: "Training",
    stopping: "Saving a checkpoint…",
    stopped: "Stopped",
    finished: "Finished",
    failed: "",
  };

  const canResume = $derived(run?.phase === "stopped" || (run?.phase === "failed" && run.weights !== undefined));
  // One button takes every part, so that it keeps the keyboard's focus.
  const action = $derived.by(() => {
    if (run?.busy) return { label: "Stop", act: () => run.stop() };
    if (canResume) return { label: "Continue", act: onresume };
    return { label: run?.phase === "finished" ? "Train a new model" : "Start training", act: onstart };
  });
</script>

<div>
  <button type="button" class="primary" {disabled} aria-disabled={run?.phase === "stopping"} onclick={action.act}>
    {action.label}
  </button>
  {#if canResume}
    <button type="button" onclick={onstart}>Start over</button>
  {/if}
  <p role="status">{run ? STATUS[run.phase] : ""}</p>
</div>

<style>
  div {
    display: flex;
    flex-wrap: wrap;
    align-items: center;
    gap: 0.5rem 0.75rem;
  }

  .primary {
    min-width: 9.5rem;
  }

  p {
    margin-left: auto;
    color: var(--muted);
    font-size: 0.9rem;
  }
</style>
