<script lang="ts">
  import { tick } from "svelte";
  import { route } from "../shell/route.svelte.ts";
  import { pipeline } from "../train/pipeline.svelte.ts";
  import type { Settings } from "../train/settings.svelte.ts";
  import { VISION_PRESET } from "../train/stages.ts";

  const { form }: { form: Settings } = $props();

  /** What was typed for another model would not suit this one. */
  async function accept(): Promise<void> {
    const { files, pasted, source } = form;
    Object.assign(pipeline.forms.sft, source === "files" ? { files } : { pasted }, { readsImages: true });
    // This stage goes back to its own data.
    route.set({ data: undefined });
    pipeline.keepParams();
    route.replace({ stage: "sft", from: "random", model: VISION_PRESET, data: source });
    // Or else the first button would resume the stage's earlier run.
    if (!pipeline.runs.sft?.busy) pipeline.clear();
    await tick();
    document.querySelector<HTMLElement>("[aria-label=Training] button")?.focus();
  }
</script>

<div class="row">
  <p role="status">
    This data has images, and {form.task === "pretrain" ? "pretraining" : "the chosen model"} reads only text.
    {VISION_PRESET} is a small model that learns to describe them, by SFT from random weights.
  </p>
  <button type="button" onclick={accept}>Use {VISION_PRESET}</button>
</div>

<style>
  div {
    padding: 0.75rem 1rem;
    border-radius: 0.5rem;
    background: var(--accent-wash);
  }

  p {
    flex: 1 1 16rem;
  }
</style>
