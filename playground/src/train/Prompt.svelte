<script lang="ts">
  import { onDestroy, untrack } from "svelte";
  import { CAPTION_PROMPT } from "../../../src/vision/index.ts";
  import { route } from "../shell/route.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import Written from "../ui/Written.svelte";
  import { worker } from "../worker/client.ts";

  const { model, initial }: { model: string; initial: string } = $props();

  const writing = new Action();
  let prompt = $state(untrack(() => initial));
  /** The visitor's choice. Until there is one, the prompt takes the form that the model was trained on. */
  let chosen = $state<boolean>();
  let trainedOnChat = $state(false);
  let written = $state<{ prompt: string; text: string }>();
  const reading = new Action();
  let readsImages = $state(false);
  let image = $state.raw<File>();
  const chat = $derived(image !== undefined || (chosen ?? trainedOnChat));
  const problem = $derived(reading.problem ?? writing.problem);

  $effect(() => {
    // A model that does not open says so when it is asked to write.
    worker.ask("readsImages", [model]).then(
      (reads) => (readsImages = reads),
      () => {},
    );
    worker.ask("promptForm", [model]).then(
      (form) => (trainedOnChat = form.chat === true),
      () => {},
    );
  });

  // What was written is about another image.
  $effect(() => {
    void image;
    untrack(() => writing.stop());
    [written, writing.problem] = [undefined, undefined];
  });

  function drag(event: DragEvent): void {
    if (!readsImages || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") image = event.dataTransfer.files[0];
  }

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (writing.busy) {
      writing.stop();
      return;
    }
    writing.run(async (signal) => {
      written = { prompt: prompt && chat ? `${prompt}\n` : prompt, text: "" };
      // For an image, greedy decoding shows best what the model has learned.
      const options = image ? { images: [image], temperature: 0 } : { chat: chosen };
      const shown = written;
      for await (const piece of worker.follow("write", [model, prompt, options], signal)) shown.text += piece;
    });
  }

  onDestroy(() => writing.stop());
</script>

<section class="card" aria-labelledby="try" ondragenter={drag} ondragover={drag} ondrop={drag}>
  <h2 id="try">Try your model</h2>
  {#if readsImages}
    {#await import("../images/Attached.svelte") then { default: Attached }}
      <Attached {model} {reading} bind:file={image} />
    {/await}
  {/if}
  <form onsubmit={submit}>
    <input
      type="text"
      aria-label="Prompt"
      placeholder={image ? CAPTION_PROMPT : chat ? "A message" : "The start of a sentence"}
      bind:value={prompt}
    >
    <button type="submit">{writing.busy ? "Stop writing" : "Write"}</button>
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
  {#if problem}
    <p class="problem" role="alert">{problem}</p>
  {:else if written}
    <div aria-live="polite" aria-busy={writing.busy}>
      <Written prompt={written.prompt} text={written.text} />
      {#if writing.busy && !written.text}
        <p class="hint">Reading the prompt…</p>
      {/if}
    </div>
  {/if}
</section>

<style>
  form {
    display: grid;
    grid-template-columns: minmax(0, 1fr) auto;
    gap: 0.5rem;
  }

  .row {
    grid-column: 1 / -1;
    justify-content: space-between;
  }
</style>
