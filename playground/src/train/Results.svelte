<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import type { TOYS } from "../toys/toys.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import type { RemoteModels } from "./remote.svelte.ts";
  import Samples from "./Samples.svelte";
  import type { Stage } from "./stage.svelte.ts";

  const { stage, remote }: { stage: Stage; remote: RemoteModels } = $props();

  const { run, form } = $derived(stage);
  /** The run's weights, while nothing trains. */
  const weights = $derived(pipeline.busy ? undefined : run?.weights);
</script>

{#if remote.problem}
  <p class="problem" role="alert">{remote.problem}</p>
{:else if remote.unasked.length > 0}
  {#await import("../shell/AskToFetch.svelte") then { default: AskToFetch }}
    <AskToFetch names={remote.unasked} />
  {/await}
{/if}
{#if run?.folder &&
  weights &&
  remote.mayOpenRun &&
  form.task === "dpo" &&
  run.options.model &&
  route.shows("comparison")}
  {#await import("../preferences/Comparison.svelte") then { default: Comparison }}
    <Comparison
      folder={run.folder}
      annotations={run.annotations}
      reference={run.options.adapter ?? run.options.model}
      tuned={weights}
      beta={run.options.beta ?? 0.1}
    />
  {/await}
{/if}
{#if run?.toy && remote.mayOpenRun && (run.weights || (run.folder && form.task === "grpo"))}
  {#await import("../toys/Accuracy.svelte") then { default: Accuracy }}
    {#key run}
      <Accuracy
        toy={run.toy as keyof typeof TOYS}
        model={run.weights}
        first={form.task === "grpo" ? (run.options.adapter ?? run.options.model) : undefined}
        seed={run.options.seed ?? 0}
      />
    {/key}
  {/await}
{/if}
{#if run?.completions && route.shows("samples")}
  {#await import("../monitor/Completions.svelte") then { default: Completions }}
    {#if run?.completions}
      <Completions {...run.completions} />
    {/if}
  {/await}
{/if}
{#if route.shows("samples") && (run?.samples.length || (form.task === "pretrain" && !weights))}
  <Samples {run} />
{/if}
{#if form.source === "samples" && form.model && route.shows("pairs")}
  {#await import("../preferences/PairMaker.svelte") then { default: PairMaker }}
    <PairMaker model={form.model} />
  {/await}
{/if}
{#if run?.weights || form.source === "thumbs"}
  {#await import("../chat/StageChat.svelte") then { default: StageChat }}
    <StageChat {stage} />
  {/await}
{/if}
{#if run?.folder && weights && (route.shows("downloads") || !run.kept)}
  {#await import("../runs/HandOff.svelte") then { default: HandOff }}
    {#key weights}
      <HandOff folder={run.folder} />
    {/key}
  {/await}
  {#await import("../runs/Persistence.svelte") then { default: Persistence }}
    <Persistence />
  {/await}
{/if}
