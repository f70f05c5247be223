<script lang="ts">
  import { untrack } from "svelte";
  import { Action } from "../ui/action.svelte.ts";
  import Written from "../ui/Written.svelte";
  import { worker } from "../worker/client.ts";
  import type { Marked } from "./marking.ts";
  import type { TOYS } from "./toys.ts";

  interface Props {
    toy: keyof typeof TOYS;
    /** The run's newest weights, and those that it started from. */
    model?: string;
    first?: string;
    seed: number;
  }

  const { toy, model, first, seed }: Props = $props();

  const SHOWN = 3;
  const action = new Action();
  const wanted = $derived(JSON.stringify([model, first]));
  let before = $state.raw<Marked[]>();
  let latest = $state.raw<Marked[]>();
  const marked = $derived(latest ?? before ?? []);
  const [right, wrong] = $derived([true, false].map((kind) => marked.filter(({ right }) => right === kind)));

  function percent(some: Marked[]): string {
    return `${Math.round((100 * some.filter(({ right }) => right).length) / some.length)}%`;
  }

  /** A measurement is never cut short for a newer checkpoint, or a fast run would see none. The newest is next. */
  async function measure(signal: AbortSignal): Promise<void> {
    for (let done = ""; done !== wanted && !signal.aborted; ) {
      const puzzle = toy;
      if (puzzle === "reviews") return;
      done = wanted;
      try {
        if (first) before ??= await worker.ask("markToy", [first, puzzle, seed], signal);
        done = wanted;
        if (model) latest = await worker.ask("markToy", [model, puzzle, seed], signal);
      } catch (error) {
        // A checkpoint may be pruned while it is read, but only once there is a newer one.
        if (signal.aborted || done === wanted) throw error;
      }
    }
  }

  $effect(() => {
    void wanted;
    untrack(() => action.busy || action.run(measure));
  });
  $effect(() => () => action.stop());
</script>

{#if toy !== "reviews"}
  <section class="card" aria-label="Accuracy">
    <div>
      <h2 aria-live="polite">
        Accuracy{marked.length > 0 ? ` ${percent(marked)}` : ""}{before
          ? `${latest ? `, from ${percent(before)}` : ""} before training`
          : ""}
      </h2>
      <p class="hint">
        {#if marked.length > 0}
          {right.length} of {marked.length} greedy answers are exactly right, on problems that the data never holds.
        {/if}
        {#if action.busy}
          Measuring…
        {/if}
      </p>
    </div>
    {#if marked.length > 0}
      <div class="sides">
        {#each [right, wrong] as group, index (index)}
          <div>
            <h3>{index === 0 ? "Right" : "Wrong"}</h3>
            {#each group.slice(0, SHOWN) as { prompt, written, completion } (prompt)}
              <div class="row">
                <Written {prompt} text={written || "(nothing)"} />
                {#if index === 1}
                  <span class="hint">should be {completion}</span>
                {/if}
              </div>
            {:else}
              <p class="hint">None.</p>
            {/each}
          </div>
        {/each}
      </div>
    {/if}
    {#if action.problem}
      <p class="problem" role="alert">{action.problem}</p>
    {/if}
  </section>
{/if}

<style>
  .sides {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(14rem, 100%), 1fr));
    gap: 1rem;
  }

  .row {
    row-gap: 0;
  }
</style>
