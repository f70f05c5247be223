<script lang="ts">
  import { onDestroy } from "svelte";
  import { PRESETS, type Progress } from "../../../src/internal.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { worker } from "../worker/client.ts";
  import Field from "./Field.svelte";
  import { withLabels } from "./fields.ts";
  import type { Settings } from "./settings.svelte.ts";

  const { form }: { form: Settings } = $props();

  const SIZES = Object.fromEntries(
    Object.entries(PRESETS).map(([name, { about }]) => [name, `${name}, ${about} parameters`]),
  );

  const opening = new Action();
  const id = $derived(form.hubId);
  let progress = $state.raw<Progress>();

  /** Only a click gets here, so a link alone never makes the page call another site. */
  function open(label: string, model: string | File[]): void {
    const from = typeof model === "string" ? model : undefined;
    [form.opened, progress] = [undefined, undefined];
    opening.run(async (signal) => {
      for await (const report of worker.follow("openModel", [model], signal)) {
        if (typeof report === "string") form.opened = { label, path: report, id: from };
        else progress = report;
      }
    });
  }

  function pick({ currentTarget }: { currentTarget: HTMLInputElement }): void {
    const files = [...(currentTarget.files ?? [])];
    if (files.length > 0) open(`${files.length} files`, files);
  }

  onDestroy(() => opening.stop());
</script>

<Field name="from" label="Start from" value={form.origin} choices={form.origins} />
{#if form.origin === "random"}
  {const { layers, width } = $derived(PRESETS[form.model as keyof typeof PRESETS])}
  <Field
    name="model"
    label="Size"
    value={form.model ?? ""}
    choices={SIZES}
    help="A Llama of {layers} layers, {width} wide"
  />
{:else if form.origin === "hub" || form.origin === "files"}
  {#if form.origin === "hub"}
    <Field name="hub" label="Model id" value={id} help="It is downloaded once. None of your data is sent." />
    <button type="button" onclick={() => (opening.busy ? opening.stop() : open(id, id.trim()))}>
      {opening.busy ? "Stop the download" : "Download and open"}
    </button>
  {:else}
    <label class="field">
      The model's files
      <input type="file" multiple onchange={pick}>
      <span class="hint">Pick config.json, the safetensors and the tokenizer's files together.</span>
    </label>
  {/if}
  {#if opening.problem}
    <p class="problem" role="alert">{withLabels(opening.problem)}</p>
  {:else if opening.busy && progress}
    <label class="field hint note"
      >{progress.what}<progress value={progress.done} max={progress.total}></progress></label
    >
  {:else if form.opened && form.model}
    <p class="hint note">Opened {form.opened.label}. With a LoRA rank, its own weights stay frozen.</p>
  {/if}
{/if}

<style>
  progress {
    width: 100%;
  }
</style>
