<script lang="ts" module>
  import type { Square } from "../images/jobs.ts";

  export interface Token {
    readonly text: string;
    /** From -1, in the colour of what is pushed down, to 1, in the accent. Default: no colour. */
    readonly shade?: number;
    /** Shown on hover. */
    readonly title?: string;
    /** It is shown in the text's place, and the text says what it is. */
    readonly image?: Square;
  }
</script>

<script lang="ts">
  /** `ruled` draws where each token ends. */
  const { tokens, ruled = false }: { tokens: readonly Token[]; ruled?: boolean } = $props();

  function wash(shade = 0): string {
    const percent = Math.round(38 * Math.min(1, Math.abs(shade)));
    return `color-mix(in srgb, var(${shade < 0 ? "--series-2" : "--accent"}) ${percent}%, transparent)`;
  }
</script>

<p class={{ ruled }}>
  {#each tokens as { text, shade, title, image }, index (index)}
    {#if image}
      {#await import("../images/Pixels.svelte") then { default: Pixels }}
        <Pixels {image} label={text} />
      {/await}
    {:else}
      <span {title} style:background={wash(shade)}>{text}</span>
    {/if}
  {/each}
</p>

<style>
  p {
    font: 0.9rem / 1.7 var(--mono);
    white-space: pre-wrap;
    overflow-wrap: anywhere;
  }

  span {
    padding-block: 0.1em;
  }

  .ruled span {
    border-right: 1px solid var(--edge);
  }
</style>
