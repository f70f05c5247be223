<script lang="ts">
  import { onDestroy, untrack } from "svelte";
  import { CAPTION_PROMPT } from "../../../src/vision/index.ts";
  import { allowed } from "../shell/allowed.ts";
  import { route } from "../shell/route.svelte.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { pipeline } from "../train/pipeline.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { worker } from "../worker/client.ts";
  import { Conversation } from "./conversation.svelte.ts";
  import type { ChatSetup } from "./jobs.ts";
  import Turn from "./Turn.svelte";

  interface Props {
    model: string;
    name: string;
    /** The model that its run started from. */
    start?: string;
    /** The first prompt. Default: one that the model was trained on. */
    initial?: string;
  }

  const { model, name, start, initial }: Props = $props();

  const conversation = new Conversation();
  const { writing } = conversation;
  const [opening, reading] = [new Action(), new Action()];
  let setup = $state.raw<ChatSetup>();
  let typed = $state<string>();
  /** The visitor's choice. Until there is one, the prompt takes the form that the model was trained on. */
  let chosen = $state<boolean>();
  let image = $state.raw<File>();
  let field = $state<HTMLElement>();
  const chat = $derived(image !== undefined || (chosen ?? setup?.chat === true));
  const message = $derived(typed ?? (image ? "" : initial || (setup?.prompts[0] ?? "")));
  const problem = $derived(opening.problem ?? reading.problem ?? writing.problem);
  // A prop can be set again to the same value, which must not start the work again.
  const subject = $derived(JSON.stringify([model, start, [...allowed]]));

  $effect(() => {
    void subject;
    untrack(() =>
      opening.run(async (signal) => {
        const found = await worker.ask("setUpChat", [model, start, [...allowed]], signal);
        if (!signal.aborted) setup = found;
      }),
    );
    return () => opening.stop();
  });

  // What was said is about another image, or in another form.
  $effect(() => {
    void [image, chat];
    untrack(() => conversation.clear());
  });

  function drag(event: DragEvent): void {
    if (!setup?.readsImages || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") image = event.dataTransfer.files[0];
  }

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    const said = image && !message ? CAPTION_PROMPT : message;
    if (writing.busy || !setup) return writing.stop();
    if (chat && !said.trim()) return field?.focus();
    if (chat) typed = "";
    await conversation.say(said, setup, chat, image);
    if (writing.problem) typed ||= said;
  }

  /** Enter sends, and Shift+Enter begins a line. */
  function press(event: KeyboardEvent & { currentTarget: HTMLTextAreaElement }): void {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!writing.busy) event.currentTarget.form?.requestSubmit();
  }

  function begin(): void {
    conversation.clear();
    field?.focus();
  }

  onDestroy(() => writing.stop());
</script>

<section class="card" aria-labelledby="try" ondragenter={drag} ondragover={drag} ondrop={drag}>
  <div>
    <h2 id="try">Try your model</h2>
    {#if setup}
      <p class="hint">
        {chat ? "It reads the whole conversation." : "It only continues text, and takes each prompt alone."}
        {#if setup.speakers.length > 1}
          The model that the run started from gets the same prompt and the same random numbers.
        {/if}
        {#if pipeline.task !== "kto" && route.shows("stages")}
          Your thumbs are data for <a href={pipeline.linkTo("kto")}>a KTO run</a>.
        {/if}
      </p>
    {/if}
  </div>
  {#if setup?.readsImages}
    {#await import("../images/Attached.svelte") then { default: Attached }}
      <Attached {model} {reading} bind:file={image} />
    {/await}
  {/if}
  {#if conversation.turns.length > 0}
    <ol class="stack" aria-live="polite">
      {#each conversation.turns as turn (turn)}
        <Turn {turn} names={[name, "Before this run"]} />
      {/each}
    </ol>
    {#if chat}
      <div class="row">
        <button type="button" onclick={begin}>New conversation</button>
        {#if setup?.isSingleTurn}
          <p class="hint advice">It was trained on single questions, so it answers best in a new conversation.</p>
        {/if}
      </div>
    {/if}
  {/if}
  {#if problem}
    <p class="problem" role="alert">{problem}</p>
  {/if}
  <form onsubmit={submit}>
    <textarea
      rows="1"
      aria-label="Prompt"
      placeholder={image ? CAPTION_PROMPT : chat ? "A message" : "The start of a sentence"}
      bind:this={field}
      bind:value={() => message, (text) => (typed = text)}
      onkeydown={press}
    ></textarea>
    <!-- The second click of a double click would stop what the first began. -->
    <button
      type="submit"
      disabled={!setup || gpu.missing}
      onclick={(event) => event.detail > 1 && event.preventDefault()}
    >
      {writing.busy ? "Stop writing" : "Write"}
    </button>
    <p class="row hint">
      <label
        ><input
          type="checkbox"
          disabled={image !== undefined}
          bind:checked={() => chat, (checked) => (chosen = checked)}
        >
        As a chat message</label
      >
      <a href={route.to("inside", { model })}>Look inside this model</a>
    </p>
  </form>
</section>

<style>
  ol {
    padding: 0;
  }

  .advice {
    flex: 1 1 12rem;
  }

  form {
    display: grid;
    grid-template-columns: minmax(0, 1fr) auto;
    align-items: end;
    gap: 0.5rem;
  }

  textarea {
    max-height: 12rem;
    resize: vertical;
    field-sizing: content;
  }

  form .row {
    grid-column: 1 / -1;
    justify-content: space-between;
  }
</style>
