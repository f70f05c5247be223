<script lang="ts">
  import { onDestroy } from "svelte";
  import { gpu } from "../../shell/support.svelte.ts";
  import Code from "../../ui/Code.svelte";
  import { run, stop } from "../sandbox/client.ts";
  import type { Output } from "../sandbox/output.ts";
  import type { Verdict } from "../sandbox/worker.ts";
  import { cellOf, getFolder } from "./cells.ts";
  import { notebook } from "./notebook.svelte.ts";
  import Picture from "./Picture.svelte";
  import TensorMethods from "./TensorMethods.svelte";

  interface Props {
    /** Its file in the lesson's folder, without the extension. */
    name: string;
    label: string;
    /** It needs no GPU. */
    cpu?: boolean;
  }

  const { name, label, cpu = false }: Props = $props();

  const folderOf = getFolder();
  const key = $derived(`${folderOf()}/${name}`);
  const { language, code: original } = $derived(cellOf(folderOf(), name));
  const code = $derived(notebook.get(key) ?? original);
  const isExercise = $derived(name === "exercise");
  const blocked = $derived(gpu.missing && !cpu);

  let outputs = $state.raw<readonly Output[]>([]);
  let status = $state.raw<"running" | "stopped" | Verdict>();
  /** The code that the status and the outputs are about. */
  let ran = $state<string>();

  const verdict = $derived(typeof status === "object" ? status : undefined);
  const failure = $derived(isExercise ? "Not yet." : "It failed.");
  const problems = $derived(verdict?.place ? [{ message: verdict.message, ...verdict.place }] : []);

  function edit(text: string): void {
    notebook.set(key, text === original ? undefined : text);
  }

  async function start(): Promise<void> {
    if (blocked || status === "running") return;
    const folder = folderOf();
    [outputs, status, ran] = [[], "running", code];
    const result = await run({ folder, cell: name, language, code }, (place, output) => {
      outputs = outputs.toSpliced(place, 1, output);
    });
    if (result?.ok && isExercise) notebook.setPassed(folder);
    status = result ?? "stopped";
  }

  function halt(): void {
    if (status === "running") stop();
  }

  function reset(): void {
    edit(original);
    [outputs, status] = [[], undefined];
  }

  onDestroy(halt);
</script>

<section class="stack" aria-label={label}>
  <Code bind:code={() => code, edit} {language} label="{label}: code" {problems} onrun={start} />
  {#if language === "js" && !cpu}
    <TensorMethods />
  {/if}
  <div class="row">
    <button type="button" class="primary" disabled={blocked} aria-disabled={status === "running"} onclick={start}>
      {isExercise ? "Check" : "Run"}
    </button>
    <button type="button" aria-disabled={status !== "running"} onclick={halt}>Stop</button>
    <button type="button" disabled={code === original || status === "running"} onclick={reset}>Reset</button>
    <span class="hint">{blocked ? "This code needs WebGPU." : "Ctrl+Enter runs it too."}</span>
  </div>
  <div role="status" class={{ empty: !status }}>
    {#if status === "running"}
      <p class="hint">Running… A first run also compiles its shaders.</p>
    {:else if status === "stopped"}
      <p class="hint">Stopped.</p>
    {:else if verdict && code !== ran}
      <p class="hint">The code has changed since it was last {isExercise ? "checked" : "run"}.</p>
      {#if !verdict.ok}
        <p class="hint earlier">Before the change: {verdict.message}</p>
      {/if}
    {:else if verdict?.ok}
      <p class={verdict.message ? "passed" : "hint"}>
        <strong>{isExercise ? "Passed." : "Done."}</strong> {verdict.message}
      </p>
    {:else if verdict}
      <p class="problem">
        <strong>{verdict.place ? `Line ${verdict.place.line}:` : failure}</strong> {verdict.message}
      </p>
    {/if}
  </div>
  {#if outputs.length > 0}
    <div class="outputs">
      {#each outputs as output, place (place)}
        {#if output.kind === "text"}
          <pre>{output.text}</pre>
        {:else}
          <Picture {output} />
        {/if}
      {/each}
    </div>
  {/if}
  {#if notebook.forgetful && code !== original}
    <p class="hint">This browser does not let the page store your edits, so a reload will lose them.</p>
  {/if}
</section>

<style>
  section {
    gap: 0.75rem;
  }

  /* A live region must be in the page before its text is. */
  .empty {
    position: absolute;
  }

  .passed {
    padding: 0.75rem 1rem;
    border-radius: 0.5rem;
    background: var(--accent-wash);
  }

  .outputs {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    gap: 0.25rem;
    padding: 0.75rem clamp(0.5rem, 2vw, 1rem);
    border: 1px solid var(--line);
    border-radius: 0.5rem;
    background: var(--card);
  }

  .earlier,
  pre {
    white-space: pre-wrap;
    overflow-wrap: anywhere;
  }
</style>
