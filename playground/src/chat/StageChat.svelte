<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { pipeline } from "../train/pipeline.svelte.ts";
  import type { Stage } from "../train/stage.svelte.ts";
  import Chat from "./Chat.svelte";
  import Thumbs from "./Thumbs.svelte";

  const { stage }: { stage: Stage } = $props();

  const { run, form } = $derived(stage);
  const rates = $derived(form.source === "thumbs");
  /** The run, or before KTO's first run the model that it will start from. */
  const speaker = $derived.by(() => {
    if (!run?.weights) return rates && form.model ? { model: form.model, name: form.origins[form.origin] } : undefined;
    const { adapter, model, samplePrompt } = run.options;
    return { model: run.weights, name: run.title, start: adapter ?? model, initial: samplePrompt };
  });
  /** A conversation is with one set of weights. */
  const version = $derived(`${speaker?.model} ${run?.savedStep}`);
</script>

<!-- A run that trains needs the GPU and the worker. -->
{#if speaker && !pipeline.busy && route.shows("prompt")}
  {#key version}
    <Chat {...speaker} />
  {/key}
{/if}
{#if rates && route.shows("thumbs")}
  <Thumbs model={form.model} />
{/if}
