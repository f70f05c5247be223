<script lang="ts">
  import { onDestroy, untrack } from "svelte";
  import { type LanguageModel, loadModel } from "../../src/browser/index.ts";
  import { messageOf } from "./format.ts";
  import Written from "./Written.svelte";

  const { model, initial }: { model: string; initial: string } = $props();

  let prompt = $state(untrack(() => initial));
  let written = $state<{ prompt: string; text: string }>();
  let problem = $state<string>();
  let writing = $state.raw<AbortController>();
  let loading: Promise<LanguageModel> | undefined;

  async function write(): Promise<void> {
    writing = new AbortController();
    const { signal } = writing;
    [written, problem] = [{ prompt, text: "" }, undefined];
    try {
      loading ??= loadModel({ model });
      for await (const piece of (await loading).generate(written.prompt, { signal })) written.text += piece;
    } catch (error) {
      problem = messageOf(error);
      unload();
    } finally {
      writing = undefined;
    }
  }

  function unload(): void {
    // A model that did not load, or whose worker has died, holds nothing to free.
    loading?.then((loaded) => loaded.dispose()).catch(() => undefined);
    loading = undefined;
  }

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (writing) writing.abort();
    else write();
  }

  onDestroy(() => {
    writing?.abort();
    unload();
  });
</script>

<section class="card" aria-labelledby="try">
  <h2 id="try">Try your model</h2>
  <form onsubmit={submit}>
    <input type="text" aria-label="Prompt" placeholder="The start of a sentence" bind:value={prompt}>
    <button type="submit">{writing ? "Stop writing" : "Write"}</button>
  </form>
  {#if problem}
    <p class="problem" role="alert">{problem}</p>
  {:else if written}
    <div aria-live="polite" aria-busy={writing !== undefined}>
      <Written prompt={written.prompt} text={written.text} />
      {#if writing && !written.text}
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
</style>
