<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import HandPicker from "./HandPicker.svelte";
  import { preferences } from "./preferences.svelte.ts";
  import RulePairs from "./RulePairs.svelte";
  import { isLetter, RULES } from "./rules.ts";

  const { model }: { model: string } = $props();

  const PICKERS = [
    ...Object.entries(RULES).map(([value, { label }]) => ({ value, label })),
    { value: "me", label: "I pick" },
  ];
  const rule = $derived(preferences.rule);
  let typed = $derived(preferences.letter);

  function type(text: string): void {
    typed = text;
    if (isLetter(text)) preferences.letter = text;
  }
</script>

<section class="card" aria-labelledby="pairs-title">
  <div>
    <h2 id="pairs-title">Preferences</h2>
    <p class="hint">The model answers a prompt twice, and one answer is picked. DPO makes such answers likelier.</p>
  </div>

  {#if route.shows("rule")}
    <fieldset>
      <legend>Who picks</legend>
      <div class="row">
        {#each PICKERS as { value, label } (value)}
          <label class="choice"
            ><input type="radio" name="picker" {value} bind:group={preferences.picker}>{label}</label
          >
        {/each}
      </div>
    </fieldset>
    {#if rule?.name === "letter"}
      <label class="row">
        Banned letter
        <input
          type="text"
          class="letter"
          autocapitalize="off"
          aria-invalid={!isLetter(typed)}
          bind:value={() => typed, type}
        >
      </label>
      {#if !isLetter(typed)}
        <p class="problem" role="alert">Type one letter. Until then, "{rule.letter}" stays banned.</p>
      {/if}
    {/if}
  {/if}

  {#key JSON.stringify([model, rule, preferences.prompts])}
    {#if rule}
      <RulePairs {model} {rule} />
    {:else}
      <HandPicker {model} />
    {/if}
  {/key}

  {#if route.shows("prompts")}
    <details>
      <summary>Prompts</summary>
      <label class="field">
        <span class="hint"
          >One a line. Until you change them, a model gets the prompts that it was trained on, or is asked for short
          reviews.</span
        >
        <textarea
          rows="4"
          spellcheck="false"
          aria-label="Prompts for the pairs"
          bind:value={preferences.promptText}
        ></textarea>
      </label>
    </details>
  {/if}
</section>

<style>
  fieldset {
    min-width: 0;
    padding: 0;
    border: 0;
  }

  legend {
    margin-bottom: 0.25rem;
    padding: 0;
    font-size: 0.9rem;
  }

  .choice {
    display: flex;
    align-items: center;
    gap: 0.5rem;
    min-height: 2.75rem;
    padding: 0 0.8rem;
    border: 1px solid var(--line);
    border-radius: 0.5rem;
    cursor: pointer;
  }

  .choice:has(:checked) {
    border-color: var(--accent);
    background: var(--accent-wash);
  }

  input.letter {
    width: 3.5rem;
    text-align: center;
  }

  textarea {
    font: 0.9rem / 1.6 var(--mono);
  }
</style>
