<script lang="ts">
  import { STARTER } from "../preferences/starter.ts";
  import { onChange } from "../runs/changes.ts";
  import { opensHere } from "../runs/describe.ts";
  import { route } from "../shell/route.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import { worker } from "../worker/client.ts";

  interface Props {
    model: string;
    text: string;
    task: string | undefined;
    /** The open part reads the text. The others take a step. */
    reads: boolean;
    /** Called with a name that the visitor typed. */
    onopen(name: string): void;
  }

  const { model, text, task, reads, onopen }: Props = $props();

  const TYPING_PAUSE_MS = 300;

  let changes = $state(0);
  $effect(() => onChange(() => changes++));
  const runs = new Answer(
    () => changes,
    (_, signal) => worker.ask("listRuns", [], signal),
  );
  const trained = $derived(runs.value?.filter((run) => (run.weights && opensHere(run)) || run.folder === model) ?? []);
  const run = $derived(trained.find(({ folder }) => folder === model));
  const hasOwnStep = $derived(run !== undefined && run.config.task !== "grpo");

  let naming = $state(false);
  let typed = $state("");
  let timer: ReturnType<typeof setTimeout> | undefined;
  $effect(() => () => clearTimeout(timer));

  function pick(name: string): void {
    naming = name === "";
    if (!naming) route.set({ model: name, ids: undefined, at: undefined });
  }

  function open(event: SubmitEvent): void {
    event.preventDefault();
    onopen(typed.trim());
    pick(typed.trim());
  }

  function write(written: string): void {
    clearTimeout(timer);
    timer = setTimeout(() => route.set({ text: written, ids: undefined, at: undefined }), TYPING_PAUSE_MS);
  }
</script>

<div class="subject">
  {#if route.shows("model")}
    <label class="field model">
      Model
      <select bind:value={() => (naming ? "" : model), pick}>
        <option value={STARTER}>The starter model</option>
        {#each trained as { folder, title } (folder)}
          <option value={folder}>{title}</option>
        {/each}
        {#if model !== STARTER && !run}
          <option value={model}>{model}</option>
        {/if}
        <option value="">Another model…</option>
      </select>
    </label>
  {/if}
  {#if naming}
    <form onsubmit={open}>
      <label class="field">
        A Hugging Face id, or a folder's address
        <input type="text" required bind:value={typed} placeholder="HuggingFaceTB/SmolLM2-135M">
      </label>
      <button type="submit">Open</button>
    </form>
  {:else if !reads}
    <label class="field step">
      Step
      <select
        bind:value={() => task ?? (hasOwnStep ? "" : "pretrain"), (name) => route.set({ task: name || undefined })}
      >
        {#if hasOwnStep}
          <option value="">This run's own</option>
        {/if}
        <option value="pretrain">A small step of pretraining</option>
        <option value="sft">A small step of SFT</option>
        <option value="dpo">A small step of DPO</option>
      </select>
    </label>
  {:else if route.shows("text")}
    <label class="field">
      Text
      <textarea
        rows="2"
        spellcheck="false"
        value={text}
        oninput={({ currentTarget }) => write(currentTarget.value)}
      ></textarea>
    </label>
  {/if}
</div>

<style>
  .subject {
    display: flex;
    flex-wrap: wrap;
    align-items: start;
    gap: 0.75rem 1rem;
  }

  .subject > * {
    flex: 1 1 15rem;
  }

  .subject > :nth-child(2) {
    flex-grow: 12;
  }

  .model,
  .step {
    max-width: 24rem;
  }

  form {
    display: grid;
    grid-template-columns: minmax(0, 1fr) auto;
    align-items: end;
    gap: 0.5rem;
  }

  textarea {
    max-height: 10rem;
    resize: vertical;
    field-sizing: content;
  }
</style>
