<script lang="ts">
  import { onDestroy, untrack } from "svelte";
  import { route } from "../shell/route.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import Written from "../ui/Written.svelte";
  import { worker } from "../worker/client.ts";

  const { model, initial }: { model: string; initial: string } = $props();

  const writing = new Action();
  let prompt = $state(untrack(() => initial));
  let chat = $state(false);
  let written = $state<{ prompt: string; text: string }>();

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (writing.busy) {
      writing.stop();
      return;
    }
    writing.run(async (signal) => {
      written = { prompt: chat ? `${prompt}\n` : prompt, text: "" };
      const given = chat ? [{ role: "user", content: prompt }] : prompt;
      for await (const piece of worker.follow("write", [model, given, {}], signal)) written.text += piece;
    });
  }

  onDestroy(() => writing.stop());
</script>

<section class="card" aria-labelledby="try">
  <h2 id="try">Try your model</h2>
  <form onsubmit={submit}>
    <input type="text" aria-label="Prompt" placeholder="The start of a sentence" bind:value={prompt}>
    <button type="submit">{writing.busy ? "Stop writing" : "Write"}</button>
    <p class="row hint">
      <label><input type="checkbox" bind:checked={chat}> As a chat message</label>
      <a href={route.to("inside", { model })}>Look inside this model</a>
    </p>
  </form>
  {#if writing.problem}
    <p class="problem" role="alert">{writing.problem}</p>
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
