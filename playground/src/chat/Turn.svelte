<script lang="ts">
  import Written from "../ui/Written.svelte";
  import type { Answer, Turn } from "./conversation.svelte.ts";
  import { exchangeOf } from "./rating.ts";
  import ThumbButtons from "./ThumbButtons.svelte";

  /** `names` has one for each answer. */
  const { turn, names }: { turn: Turn; names: readonly string[] } = $props();

  const chat = $derived(typeof turn.prompt !== "string");

  /** Training puts a stop token after each answer, so it would teach the model to break off where this one did. */
  function whyUnfit({ status, text }: Answer): string | undefined {
    if (status === "writing") return text ? "" : "Reading the prompt…";
    if (status !== "ended") return `It was ${status} before its end, so it takes no thumb.`;
    if (turn.hasImage) return "Thumbs cannot hold an image.";
    if (!turn.message.trim()) return "A thumb needs a prompt.";
    return text.trim() ? undefined : "It wrote nothing.";
  }
</script>

<li aria-busy={turn.answers.some(({ status }) => status === "writing")}>
  {#if chat}
    <p class="message note">{turn.message}</p>
  {/if}
  <div class="answers">
    {#each turn.answers as answer, index (answer)}
      <article aria-label={names[index]}>
        <h3 class="hint">{names[index]}</h3>
        <Written prompt={chat ? "" : turn.message} text={answer.text} />
        <ThumbButtons exchange={exchangeOf(turn.prompt, answer.text)} unfit={whyUnfit(answer)} />
      </article>
    {/each}
  </div>
</li>

<style>
  li {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    gap: 0.5rem;
  }

  .message {
    justify-self: end;
    max-width: 85%;
    padding: 0.5rem 0.9rem;
    border-radius: 0.9rem;
    background: var(--accent-wash);
  }

  .answers {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(15rem, 100%), 1fr));
    gap: 0.5rem;
  }

  article {
    display: grid;
    grid-template: auto 1fr auto / minmax(0, 1fr);
    gap: 0.4rem;
    padding: 0.75rem;
    border: 1px solid var(--line);
    border-radius: 0.5rem;
  }

  h3 {
    overflow-wrap: anywhere;
  }
</style>
