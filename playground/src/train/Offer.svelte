<script lang="ts">
  import { tick } from "svelte";
  import { route } from "../shell/route.svelte.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import type { Stage } from "./stage.svelte.ts";
  import { STAGES, type Task, VISION_PRESET } from "./stages.ts";

  /** The data suits the stage `task` better than this one, or with `images` another model. */
  const { stage, task, images }: { stage: Stage; task: Task; images: boolean } = $props();

  const ROWS: Partial<Record<Task, string>> = {
    sft: "a table of prompts and answers, it seems",
    dpo: "pairs of a chosen and a rejected answer",
    kto: "answers that are labelled good or bad",
  };

  async function accept(): Promise<void> {
    const { files, pasted, form } = stage;
    const [target, data] = [pipeline.stages[task], form.source];
    const replaces = data === "pasted" && target.pasted && target.pasted !== pasted;
    if (replaces && !confirm(`Replace the text that you pasted under ${STAGES[task].label}?`)) return;
    // What was typed for another model or task would not suit this one.
    const address = { stage: task, ...(images && { from: "random", model: VISION_PRESET }), data };
    Object.assign(target, data === "files" ? { files } : { pasted });
    // This stage goes back to its own data, which also ends the offer.
    stage.set({ data: undefined });
    route.replace(address);
    await tick();
    document.querySelector<HTMLElement>("[aria-label=Training] button")?.focus();
  }
</script>

<div class="offer row">
  {#if images}
    <p role="status">
      This data has images, and {stage.task === "pretrain" ? "pretraining" : "the chosen model"} reads only text.
      {VISION_PRESET} is a small model that learns to describe them, by SFT from random weights.
    </p>
    <button type="button" onclick={accept}>Use {VISION_PRESET}</button>
  {:else}
    <p role="status">
      This data is {ROWS[task]}. Pretraining reads running text, and {STAGES[task].label} learns from such rows.
    </p>
    <button type="button" onclick={accept}>Use it for {STAGES[task].label}</button>
  {/if}
</div>
