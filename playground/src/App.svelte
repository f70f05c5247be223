<script lang="ts">
  import { checkSupport, type Support } from "../../src/browser/index.ts";
  import Controls from "./Controls.svelte";
  import Downloads from "./Downloads.svelte";
  import { messageOf } from "./format.ts";
  import icon from "./icon.svg";
  import Progress from "./Progress.svelte";
  import Prompt from "./Prompt.svelte";
  import { Run } from "./run.svelte.ts";
  import Samples from "./Samples.svelte";
  import SettingsForm from "./SettingsForm.svelte";
  import { Settings, withLabels } from "./settings.svelte.ts";

  const settings = new Settings();
  let support = $state.raw<Support>();
  let run = $state.raw<Run>();
  let formProblem = $state<string>();
  const problem = $derived(formProblem ?? run?.error);

  checkSupport().then((result) => {
    support = result;
  });

  function start(): void {
    if (run?.unsaved && !confirm("The present model has not been downloaded. Replace it with a new one?")) return;
    try {
      run = new Run(settings.toOptions());
      resume();
    } catch (error) {
      formProblem = withLabels(messageOf(error));
    }
  }

  function resume(): void {
    formProblem = undefined;
    run?.advance();
  }

  function warnIfUnsaved(event: BeforeUnloadEvent): void {
    if (run?.unsaved) event.preventDefault();
  }
</script>

<svelte:window onbeforeunload={warnIfUnsaved} />

<div class="page">
  <header>
    <p class="brand"><img src={icon} alt="" width="24" height="24">shadergrad</p>
    <h1>Train a language model in this tab</h1>
    <p class="lead">It starts from random weights and learns to write, a byte at a time. Nothing leaves your device.</p>
  </header>

  <main>
    <div class="results">
      <section class="card" aria-label="Training">
        <Controls {run} disabled={support?.supported === false} onstart={start} onresume={resume} />
        {#if support?.supported === false}
          <p class="problem" role="alert"><strong>{support.reason}</strong> {support.fix}</p>
        {:else if problem}
          <p class="problem" role="alert">{problem}</p>
        {/if}
        <Progress {run} {support} />
      </section>
      {#if run?.weights && !run.busy}
        <Prompt model={run.weights} initial={run.options.samplePrompt ?? ""} />
        <Downloads {run} folder={run.weights} />
      {/if}
      <Samples samples={run?.samples ?? []} />
    </div>
    <SettingsForm {settings} started={run?.start !== undefined} />
  </main>
</div>

<style>
  .page {
    max-width: 72rem;
    margin: 0 auto;
    padding: clamp(1rem, 3vw, 1.75rem) clamp(0.75rem, 3vw, 2rem) 4rem;
  }

  .brand {
    display: flex;
    align-items: center;
    gap: 0.5rem;
    font-weight: 600;
  }

  h1 {
    margin-top: 1.25rem;
    font-size: clamp(1.5rem, 4vw, 2rem);
    font-weight: 650;
    letter-spacing: -0.02em;
    line-height: 1.2;
  }

  .lead {
    margin: 0.4rem 0 1.5rem;
    color: var(--muted);
  }

  main,
  .results {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    align-items: start;
    gap: 1rem;
  }

  @media (min-width: 56rem) {
    main {
      grid-template-columns: minmax(0, 1fr) 20rem;
    }
  }
</style>
