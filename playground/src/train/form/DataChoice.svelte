<script lang="ts">
  import { route } from "../../shell/route.svelte.ts";
  import { TOYS } from "../../toys/toys.ts";
  import { formatBytes } from "../../ui/format.ts";
  import type { Stage } from "../stage.svelte.ts";
  import { STAGES } from "../stages.ts";
  import Field from "./Field.svelte";

  const { stage }: { stage: Stage } = $props();

  const { form, files, dataKind } = $derived(stage);
  const help = $derived.by(() => {
    if (form.toy) return TOYS[form.toy].about;
    if (form.hasOwnData) return STAGES[form.task].formats;
    return route.shows("data") ? "Or drop a file or a folder of your own on this page." : undefined;
  });

  function pick({ currentTarget }: { currentTarget: HTMLInputElement }): void {
    const picked = [...(currentTarget.files ?? [])];
    if (currentTarget.webkitdirectory) stage.takeFolder(picked);
    else stage.take(picked);
    // The list below names them, dropped ones too. Emptied, the field also notices a file that is picked again.
    currentTarget.value = "";
  }
</script>

<Field name="data" label="Learn from" value={form.source} choices={form.sources} {help} />
{#if form.source === "pasted"}
  <textarea
    rows="6"
    aria-label="Your text"
    placeholder={form.task === "pretrain" ? "A few pages or more" : "Rows as CSV or JSON lines"}
    bind:value={stage.pasted}
  ></textarea>
{:else if form.source === "files"}
  <div class="field">
    <div class="row">
      <label class="file-button">Choose files<input type="file" multiple onchange={pick}></label>
      <label class="file-button">Choose a folder<input type="file" webkitdirectory onchange={pick}></label>
    </div>
    {#each files.slice(0, 5) as file (file)}
      <p class="note">{file.name} <span class="hint">{formatBytes(file.size)}</span></p>
    {/each}
    {#if files.length > 5}
      <p class="hint">and {files.length - 5} more</p>
    {/if}
  </div>
{/if}
{#if form.hasOwnData && form.task !== "pretrain" && dataKind?.columns.length && route.shows("columns")}
  {#await import("./Columns.svelte") then { default: Columns }}
    <Columns {stage} columns={dataKind?.columns ?? []} />
  {/await}
{/if}

<style>
  textarea {
    font-size: 0.9rem;
    resize: vertical;
  }

  .row {
    gap: 0.5rem;
    margin-bottom: 0.25rem;
  }

  .file-button {
    flex: 1 1 auto;
    padding: 0 0.6rem;
  }
</style>
