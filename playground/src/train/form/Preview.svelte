<script lang="ts">
  import type { MarkedRow } from "../../../../src/runs/index.ts";
  import { formatCount } from "../../ui/format.ts";
  import Tokens, { type Token } from "../../ui/Tokens.svelte";
  import type { Forecast } from "../forecast.svelte.ts";
  import { withLabels } from "./fields.ts";

  /** In GRPO the rows hold only prompts. */
  const { forecast, onlyPrompts }: { forecast: Forecast; onlyPrompts: boolean } = $props();

  /** A longer stretch of text is shown by its start and its end. */
  const MOST_CHARACTERS = 400;
  /** The place after the count that a row's text has for an image's tokens. */
  const PLACEHOLDERS = /(?<=\[\d+ × <\w+>\])/;
  const FORMS = {
    chat: "The rows are chats, written with the chat template.",
    plain: "The rows are plain text, without a chat template. To send them through it, set “Chat”.",
    mixed: "Some rows are chats, and some plain text. To send all through the chat template, set “Chat”.",
  };
  const outlook = $derived(forecast.outlook);

  function shortened(text: string): string {
    if (text.length <= MOST_CHARACTERS) return text;
    return `${text.slice(0, MOST_CHARACTERS / 2)} […] ${text.slice(-MOST_CHARACTERS / 2)}`;
  }

  function tokensOf({ stretches, images = [] }: MarkedRow[number], row: number): Token[] {
    let shown = 0;
    return stretches.flatMap(({ text, scored }) =>
      text.split(PLACEHOLDERS).flatMap((piece): Token[] => {
        const token = { text: shortened(piece), shade: scored ? 0.6 : 0, title: scored ? "Target" : "Not a target" };
        const image = PLACEHOLDERS.test(piece) && images[shown++];
        return image ? [token, { text: `Image ${shown} of row ${row + 1}`, image }] : [token];
      }),
    );
  }
</script>

{#if outlook}
  <section class="card" aria-labelledby="preview" aria-busy={forecast.isStale}>
    <div>
      <h2 id="preview">The data, as the model sees it</h2>
      <p class="hint">
        {#if onlyPrompts}
          {formatCount(outlook.rows)} prompts. The model writes their completions, and only the reward sees an answer.
        {:else}
          {formatCount(outlook.rows)} rows with {formatCount(outlook.tokens)} tokens, of which
          {formatCount(outlook.scoredTokens)} are target tokens, which count in the loss. Those are
          <span class="target">marked</span>.
        {/if}
      </p>
      {#if outlook.form}
        <p class="hint">
          {formatCount(outlook.skippedRows)} skipped, {formatCount(outlook.truncatedRows)} truncated. The longest has
          {formatCount(outlook.longestRow ?? 0)} tokens. {FORMS[outlook.form]}
        </p>
      {/if}
    </div>
    {#each outlook.notes as note (note)}
      <p class="hint note">{withLabels(note)}</p>
    {/each}
    <ol class="entries">
      {#each outlook.firstRows ?? [] as row, index (index)}
        <li>
          {#each row as text (text.name)}
            <span class="hint">{row.length > 1 ? `${index + 1}, ${text.name}` : `Row ${index + 1}`}</span>
            <Tokens tokens={tokensOf(text, index)} />
          {/each}
        </li>
      {/each}
    </ol>
  </section>
{/if}

<style>
  [aria-busy="true"] > * {
    opacity: 0.5;
  }

  .target {
    padding: 0.1em 0.2em;
    background: color-mix(in srgb, var(--accent) 23%, transparent);
    color: var(--ink);
  }
</style>
