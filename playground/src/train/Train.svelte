<script lang="ts">
  import { onMount, untrack } from "svelte";
  import { route } from "../shell/route.svelte.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import Controls from "./Controls.svelte";
  import Curves from "./Curves.svelte";
  import { Forecast } from "./forecast.svelte.ts";
  import SettingsForm from "./form/SettingsForm.svelte";
  import Notices from "./Notices.svelte";
  import Progress from "./Progress.svelte";
  import { pipeline } from "./pipeline.svelte.ts";
  import Results from "./Results.svelte";
  import { RemoteModels } from "./remote.svelte.ts";
  import Stages from "./Stages.svelte";
  import { STAGES } from "./stages.ts";

  const task = $derived(pipeline.task);
  const stage = $derived(pipeline.stages[task]);
  const run = $derived(stage.run);
  const named = $derived(route.params.run);
  const remote = new RemoteModels(() => stage);
  const forecast = new Forecast(() => stage, remote);
  /** The form's plan stands until a run has its own. */
  const plan = $derived(run?.start?.plan ?? (stage.changes.length > 0 && run?.folder ? undefined : forecast.outlook));
  let dragging = $state(false);

  onMount(() => {
    pipeline.inView = true;
    pipeline.refresh();
    return () => {
      pipeline.inView = false;
    };
  });

  $effect(() => {
    void [route.params, run?.folder];
    untrack(() => stage.followAddress());
  });

  $effect(() => {
    void forecast.subject;
    untrack(() => pipeline.dismiss());
  });

  $effect(() => {
    if (named) untrack(() => pipeline.open(named));
  });

  function drag(event: DragEvent): void {
    // The prompt may have taken it, as an image to ask about.
    dragging = event.dataTransfer?.types.includes("Files") === true && route.shows("data") && !event.defaultPrevented;
    if (dragging) event.preventDefault();
  }

  async function drop(event: DragEvent): Promise<void> {
    // A file field takes its own drops.
    const isOurs = dragging && !(event.target instanceof HTMLInputElement && event.target.type === "file");
    dragging = false;
    if (!isOurs) return;
    event.preventDefault();
    // A drop can be asked what it holds only until the first await.
    const entries = [...(event.dataTransfer?.items ?? [])].flatMap((item) => item.webkitGetAsEntry() ?? []);
    if (entries.some(({ isDirectory }) => isDirectory)) await stage.takeFolder(entries);
    else stage.take([...(event.dataTransfer?.files ?? [])]);
  }
</script>

<svelte:window ondragenter={drag} ondragover={drag} ondragleave={() => (dragging = false)} ondrop={drop} />

{#if route.shows("intro")}
  <div>
    <h1>{STAGES[task].heading}</h1>
    <p class="lead">{STAGES[task].lead}</p>
  </div>
{/if}
{#if route.shows("stages")}
  <Stages />
{/if}

{#key task}
  <div class={["stack columns", { wide: !route.shows("settings") }]}>
    <div class="stack">
      <section class="card" aria-label="Training" aria-busy={!pipeline.isRestored}>
        <Controls {stage} {forecast} />
        <Notices {stage} {forecast} />
        <Progress
          {run}
          name={run?.folder && run.title}
          {plan}
          device={gpu.support?.supported ? gpu.support : undefined}
          hint={STAGES[task].loss}
          validates={Boolean(run?.options.valSplit)}
          showsFigures={route.shows("figures")}
          byReward={task === "grpo"}
        />
        {#if run && run.lines.length > 0 && route.shows("curves")}
          <Curves {run} />
        {/if}
      </section>
      {#if (stage.form.reward === "code" || stage.form.rewardCode) && route.shows("reward")}
        {#await import("../rewards/Editor.svelte") then { default: Editor }}
          <Editor {stage} />
        {/await}
      {/if}
      <Results {stage} {remote} />
      {#if forecast.outlook && !forecast.usesPlaceholder && route.shows("preview")}
        {#await import("./form/Preview.svelte") then { default: Preview }}
          <Preview {forecast} onlyPrompts={task === "grpo"} />
        {/await}
      {/if}
    </div>
    {#if route.shows("settings")}
      <SettingsForm {stage} />
    {/if}
  </div>
{/key}

{#if dragging}
  <p class="drop">Drop to train on it. It stays on this device.</p>
{/if}

<style>
  .columns {
    align-items: start;
  }

  @media (min-width: 56rem) {
    .columns:not(.wide) {
      grid-template-columns: minmax(0, 1fr) 21rem;
    }
  }

  .drop {
    position: fixed;
    inset: 0.75rem;
    display: grid;
    place-items: center;
    border: 2px dashed var(--accent);
    border-radius: 1rem;
    background: color-mix(in srgb, var(--accent-wash) 90%, transparent);
    font-size: 1.25rem;
    pointer-events: none;
  }
</style>
