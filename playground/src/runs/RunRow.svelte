<script lang="ts">
  import { flagOf } from "../../../src/runs/index.ts";
  import { route } from "../shell/route.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import { formatBytes, formatCount } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import { MOST_TITLE_LETTERS } from "./annotations.ts";
  import { announceEverywhere } from "./changes.ts";
  import { opensHere, settingOf, stateOf, TASKS, trainsHere } from "./describe.ts";
  import HandOff from "./HandOff.svelte";
  import type { RunSummary } from "./jobs.ts";
  import Unkept from "./Unkept.svelte";

  interface Props {
    run: RunSummary;
    chosen: boolean;
    onchoose: (chosen: boolean) => void;
    onremoved: () => void;
  }

  const { run, chosen, onchoose, onremoved }: Props = $props();

  const change = new Action();
  const missing = $derived(Object.entries(run.missing));
  let open = $state<"rename" | "download" | "delete">();
  let typed = $state("");
  let renameButton = $state<HTMLElement>();
  let deleteButton = $state<HTMLElement>();

  function toggle(part: typeof open): void {
    [open, change.problem, typed] = [open === part ? undefined : part, undefined, run.title];
  }

  function close(): void {
    (open === "rename" ? renameButton : deleteButton)?.focus();
    toggle(undefined);
  }

  function rename(event: SubmitEvent): void {
    event.preventDefault();
    change.run(async () => {
      await worker.ask("renameRun", [run.folder, typed]);
      announceEverywhere();
      close();
    });
  }

  function remove(): void {
    change.run(async () => {
      await worker.ask("removeRun", [run.folder]);
      onremoved();
      announceEverywhere();
    });
  }
</script>

<li class="card" aria-label={run.title}>
  <div class="line">
    <div class="row">
      <h2>{run.title}</h2>
      <span class={["state", { damaged: run.problem }]}>{stateOf(run)}</span>
    </div>
    <div class="row actions">
      {#if !run.problem}
        <label class="row">
          <input type="checkbox" checked={chosen} onchange={(event) => onchoose(event.currentTarget.checked)}>
          Compare
        </label>
        {#if trainsHere(run)}
          <a href={route.to("train", { run: run.folder })}
            >{run.finished || missing.length > 0 ? "Open" : "Continue"}</a
          >
        {/if}
        {#if run.weights && opensHere(run)}
          <a href={route.to("inside", { model: run.folder })}>Look inside</a>
        {/if}
        <button
          type="button"
          bind:this={renameButton}
          aria-expanded={open === "rename"}
          onclick={() => toggle("rename")}
        >
          Rename
        </button>
        <button type="button" aria-expanded={open === "download"} onclick={() => toggle("download")}>Download</button>
      {/if}
      <button type="button" bind:this={deleteButton} aria-expanded={open === "delete"} onclick={() => toggle("delete")}>
        Delete
      </button>
    </div>
  </div>

  {#if run.problem}
    <p class="problem">{run.problem}</p>
  {:else}
    <dl>
      {@render fact("Task", run.ownTask ? "Your own" : TASKS[run.config.task] + (run.lora ? ", LoRA" : ""))}
      {@render fact("Model", settingOf(run, "model"))}
      {@render fact("Data", settingOf(run, "trainData"))}
      {@render fact("Steps", `${formatCount(run.step)} of ${formatCount(run.totalSteps)}`)}
      {#if run.config.task === "grpo"}
        {@render fact("Last reward", run.reward?.toFixed(3) ?? "none yet")}
      {:else}
        {@render fact("Last loss", run.loss?.toFixed(3) ?? "none yet")}
      {/if}
      {@render fact("Size", formatBytes(run.bytes))}
    </dl>
  {/if}
  {#if run.config.task === "asr"}
    <p class="hint">
      Here a speech run can be compared and downloaded. Continue it with the runner, and use it with its
      <code>transcribe</code> command. To train on speech in this tab, see
      <a href={route.to("lessons/speech")}>the lesson</a>.
    </p>
  {:else if opensHere(run) && !trainsHere(run)}
    <p class="hint">The Train view has no {TASKS[run.config.task]} stage. Download the run to continue it.</p>
  {/if}
  {#if missing.length > 0}
    <p class="hint">
      It came without {missing.map(([key, names]) => `${flagOf(key)} ${names.join(" ")}`).join(" and ")}, which
      continuing needs. On the server, the runner's <code>pack</code> command makes a zip with all of its inputs.
      {#if run.lora && run.missing.model}
        Its adapter may also need that model to be sampled.
      {/if}
    </p>
  {/if}
  {#if !run.kept}
    <Unkept folder={run.folder} />
  {/if}

  {#if open === "download"}
    {#key `${run.step} ${run.finished}`}
      <HandOff folder={run.folder} />
    {/key}
  {:else if open === "rename"}
    <form class="row" onsubmit={rename}>
      <input
        type="text"
        aria-label="Title"
        maxlength={MOST_TITLE_LETTERS}
        placeholder={run.name}
        bind:value={typed}
        onkeydown={({ key, isComposing }) => key === "Escape" && !isComposing && close()}
        {@attach (input) => {
          input.focus();
          input.select();
        }}
      >
      <button type="submit">Save</button>
      <button type="button" onclick={close}>Cancel</button>
    </form>
  {:else if open === "delete"}
    <div class="row">
      <p>Delete {run.title}, with its weights and its copy of the data? This cannot be undone.</p>
      <button type="button" class="danger" disabled={change.busy} onclick={remove}>Delete for good</button>
      <button type="button" onclick={close}>Keep it</button>
    </div>
  {/if}
  {#if change.problem}
    <p class="problem" role="alert">{change.problem}</p>
  {/if}
</li>

{#snippet fact(name: string, value: string)}
  <div>
    <dt class="hint">{name}</dt>
    <dd>{value}</dd>
  </div>
{/snippet}

<style>
  li {
    gap: 0.75rem;
    padding-block: 1rem;
    overflow-wrap: anywhere;
  }

  .line {
    display: flex;
    flex-wrap: wrap;
    align-items: center;
    justify-content: space-between;
    gap: 0.25rem 2rem;
  }

  /* Inside this card, the hand-off needs no frame of its own. */
  li > :global(.card) {
    padding: 1rem 0 0;
    border-width: 1px 0 0;
    border-radius: 0;
  }

  .state {
    padding: 0.1rem 0.6rem;
    border-radius: 1rem;
    background: var(--accent-wash);
    font-size: 0.8rem;
  }

  .damaged {
    background: var(--danger-wash);
  }

  .actions {
    font-size: 0.9rem;
  }

  label,
  .actions a {
    gap: 0.4rem;
    padding: 0.7rem 0.25rem;
  }

  form input {
    flex: 1 1 7rem;
    width: 0;
    max-width: 30rem;
  }

  .danger {
    border-color: var(--danger);
    color: var(--danger);
  }

  dl {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr));
    gap: 0.5rem 1rem;
    font-variant-numeric: tabular-nums;
  }
</style>
