<script lang="ts">
  import RewardDownload from "../rewards/Download.svelte";
  import { worker } from "../worker/client.ts";
  import Command from "./Command.svelte";
  import { onChange } from "./changes.ts";
  import { resumeLine, rewardFile, zipNameOf } from "./describe.ts";
  import Install from "./Install.svelte";
  import type { Download, RunSummary } from "./jobs.ts";
  import { Transfer } from "./transfer.svelte.ts";

  const { folder }: { folder: string } = $props();

  const transfer = new Transfer();
  let run = $state.raw<RunSummary>();

  $effect(() => {
    transfer.run(async (signal) => {
      run = await worker.ask("readRun", [folder], signal);
    });
    return () => transfer.stop();
  });

  // The names of the downloads follow the run's title.
  $effect(() =>
    onChange(async () => {
      run = (await worker.ask("readRun", [folder]).catch(() => undefined)) ?? run;
    }),
  );
</script>

{#snippet button(what: Download, text: string)}
  <button type="button" aria-disabled={transfer.busy} onclick={() => transfer.busy || transfer.download(folder, what)}>
    {text}
  </button>
{/snippet}

<section class="card" aria-label="Hand-off">
  <h2>Take it with you</h2>
  {#if run}
    {#if run.weights && !run.ownTask}
      <div class="part">
        <div class="row">
          {@render button("model", "Download the model")}
          {#if run.lora}
            {@render button("adapter", "Download the adapter")}
          {/if}
          {#if run.config.task !== "asr"}
            {@render button("gguf", "Download as GGUF")}
          {/if}
        </div>
        <p class="hint">
          Unpacked to <code>{run.fileName}-model</code>, it is a folder that transformers loads.
          {#if run.lora}
            The adapter is merged into it. By itself, the adapter is a folder for PEFT.
          {/if}
          {#if run.config.task !== "asr"}
            GGUF is for llama.cpp and Ollama.
          {/if}
        </p>
      </div>
    {/if}
    <div class="part">
      <div class="row">{@render button("run", "Download the run")}</div>
      <Install />
      <p class="hint">
        Put the zip there, and continue the run. For several GPUs, add <code>--gpus</code> and their number.
        {#if Object.keys(run.missing).length > 0}
          This run came without some inputs, so put their paths in place of the capitals.
        {:else if run.ownTask}
          The zip holds no code, so name your task's file.
        {:else if run.annotations.experiment?.reward}
          The runner takes no code from a zip, so put the reward's file beside it.
        {:else if rewardFile(run)}
          The zip holds no code, so name your reward's file.
        {:else}
          The zip holds the run's data.
        {/if}
      </p>
      {#if run.annotations.experiment?.reward}
        <RewardDownload code={run.annotations.experiment.reward} />
      {/if}
      <Command line={resumeLine(run)} label="the line that continues the run" />
      <p class="hint">To bring it back, pack it, and open the new zip under Runs.</p>
      <Command line="npx runner pack {zipNameOf(run)}" label="the line that packs the run" />
    </div>
  {/if}
  <p class="hint" aria-live="polite">{transfer.status}</p>
  {#if transfer.problem}
    <p class="problem" role="alert">{transfer.problem}</p>
  {/if}
</section>

<style>
  .part {
    display: grid;
    grid-template-columns: minmax(0, 1fr);
    gap: 0.5rem;
  }

  .hint {
    overflow-wrap: anywhere;
  }

  [aria-live]:empty {
    position: absolute;
  }
</style>
