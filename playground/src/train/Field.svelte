<script lang="ts">
  import { FIELDS, type FieldKey, type Settings } from "./settings.svelte.ts";

  interface Props {
    settings: Settings;
    key: FieldKey;
    /** Each value with its text. Without them, the value is typed. */
    choices?: Record<string, string>;
    help?: string;
  }

  const { settings, key, choices, help }: Props = $props();

  const problem = $derived(settings.problemWith(key));
</script>

<div>
  <label for={key}>{FIELDS[key].label}</label>
  {#if choices}
    <select id={key} aria-describedby="{key}-help" bind:value={settings.values[key]}>
      {#each Object.entries(choices) as [value, text] (value)}
        <option {value}>{text}</option>
      {/each}
    </select>
  {:else}
    <input
      id={key}
      type="text"
      autocomplete="off"
      aria-describedby="{key}-help"
      aria-invalid={problem !== undefined}
      bind:value={settings.values[key]}
    >
  {/if}
  <p id="{key}-help" class={["hint", { wrong: problem }]}>{problem ?? help ?? FIELDS[key].help}</p>
</div>

<style>
  div {
    display: grid;
    gap: 0.25rem;
  }

  label {
    font-size: 0.9rem;
  }

  input[aria-invalid="true"] {
    border-color: var(--danger);
  }

  .wrong {
    color: var(--danger);
    overflow-wrap: anywhere;
  }
</style>
