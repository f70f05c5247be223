<script lang="ts">
  import { PRESETS } from "../../../../src/hf/index.ts";
  import type { Stage } from "../stage.svelte.ts";
  import { VISION_PRESET } from "../stages.ts";
  import Field from "./Field.svelte";
  import { withLabels } from "./fields.ts";

  const { stage }: { stage: Stage } = $props();

  const { form, opening, progress, opened } = $derived(stage);
  const sizes = $derived(
    Object.fromEntries(Object.entries(form.presets).map(([name, { about }]) => [name, `${name}, ${about} parameters`])),
  );

  /** A page has no environment to hold a token. */
  const problem = $derived(opening.problem?.replace(/set HF_TOKEN[^.]*/, "open it here from its files"));

  function pick({ currentTarget }: { currentTarget: HTMLInputElement }): void {
    const files = [...(currentTarget.files ?? [])];
    if (files.length > 0) stage.open(files);
  }
</script>

<Field name="from" label="Start from" value={form.origin} choices={form.origins} />
{#if form.origin === "random"}
  {const { layers, width } = $derived(PRESETS[form.model as keyof typeof PRESETS])}
  <Field
    name="model"
    label="Size"
    value={form.model ?? ""}
    choices={sizes}
    help="{form.model === VISION_PRESET ? "A Gemma 3 that reads images," : "A Llama"} of {layers} layers, {width} wide"
  />
{:else if form.origin === "hub" || form.origin === "files"}
  {#if form.origin === "hub"}
    <Field name="hub" label="Model id" value={form.hubId} help="It is downloaded once. None of your data is sent." />
    <button type="button" onclick={() => (opening.busy ? opening.stop() : stage.open(form.hubId))}>
      {opening.busy ? "Stop the download" : "Download and open"}
    </button>
  {:else}
    <label class="field">
      The model's files
      <input type="file" multiple onchange={pick}>
      <span class="hint">Pick config.json, the safetensors and the tokenizer's files together.</span>
    </label>
  {/if}
  {#if problem}
    <p class="problem" role="alert">{withLabels(problem)}</p>
  {:else if opening.busy && progress}
    <label class="field hint note"
      >{progress.what}<progress value={progress.done} max={progress.total}></progress></label
    >
  {:else if opened && form.model}
    <p class="hint note">
      Opened {opened.id ?? `${opened.files?.length} files`}. With a LoRA rank, its own weights stay frozen.
    </p>
  {/if}
{/if}

<style>
  progress {
    width: 100%;
  }
</style>
