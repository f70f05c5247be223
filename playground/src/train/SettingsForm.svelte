<script lang="ts">
  import { PRESETS } from "../../src/internal.ts";
  import Field from "./Field.svelte";
  import type { Settings } from "./settings.svelte.ts";

  const { settings, started }: { settings: Settings; started: boolean } = $props();

  const SOURCES = { "built-in": "Moby-Dick", pasted: "Text that I paste", files: "My own files" };
  const MODELS = Object.fromEntries(
    Object.entries(PRESETS).map(([name, { about }]) => [name, `${name}, ${about} parameters`]),
  );
  const preset = $derived(PRESETS[settings.values.model as keyof typeof PRESETS]);

  function pick({ currentTarget }: { currentTarget: HTMLInputElement }): void {
    settings.files = [...(currentTarget.files ?? [])];
  }
</script>

<section class="card" aria-labelledby="settings">
  <div>
    <h2 id="settings">Settings</h2>
    {#if started}
      <p class="hint">Changes apply to the next new model.</p>
    {/if}
  </div>
  <fieldset>
    <legend>Learn from</legend>
    {#each Object.entries(SOURCES) as [value, text] (value)}
      <label><input type="radio" name="source" {value} bind:group={settings.source}>{text}</label>
    {/each}
    {#if settings.source === "pasted"}
      <textarea
        rows="6"
        aria-label="Your text"
        placeholder="A few pages or more"
        bind:value={settings.pasted}
      ></textarea>
    {/if}
    <div hidden={settings.source !== "files"}>
      <input type="file" multiple aria-label="Your files" onchange={pick}>
      <p class="hint">UTF-8 text, or JSONL with a "text" field</p>
    </div>
  </fieldset>
  <Field {settings} key="model" choices={MODELS} help="A Llama of {preset.layers} layers, {preset.width} wide" />
  <Field {settings} key="maxSteps" />
  <Field {settings} key="lr" />
  <details>
    <summary>More settings</summary>
    <div class="more">
      <Field {settings} key="batchSize" />
      <Field {settings} key="seqLen" />
      <Field {settings} key="seed" />
    </div>
  </details>
</section>

<style>
  fieldset {
    min-width: 0;
    padding: 0;
    border: 0;
  }

  legend,
  summary {
    padding: 0;
    font-size: 0.9rem;
  }

  label {
    display: flex;
    align-items: center;
    gap: 0.6rem;
    min-height: 2rem;
  }

  textarea,
  [type="file"] {
    width: 100%;
    margin: 0.4rem 0 0.25rem;
    font-size: 0.9rem;
    resize: vertical;
  }

  summary {
    color: var(--accent);
    cursor: pointer;
  }

  .more {
    display: grid;
    gap: 1rem;
    margin-top: 1rem;
  }
</style>
