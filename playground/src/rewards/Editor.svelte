<script lang="ts">
  import { SAME } from "../train/form/form.ts";
  import type { Stage } from "../train/stage.svelte.ts";
  import Code from "../ui/Code.svelte";
  import { rewardCode } from "./code.ts";
  import { EXAMPLE_REWARD } from "./settings.ts";

  const { stage }: { stage: Stage } = $props();

  const code = $derived(stage.form.rewardCode ?? "");

  function edit(): void {
    if (![code, EXAMPLE_REWARD].includes(rewardCode.text) && !confirm("Replace the code that you wrote?")) return;
    rewardCode.text = code;
    stage.set({ reward: "code" });
  }
</script>

<section class="card" aria-labelledby="reward">
  <div>
    <h2 id="reward">The reward's code</h2>
    <p class="hint">
      The function is called for each completion, and returns a number: the higher, the better. It gets the
      <code>prompt</code>, the <code>completion</code>, its <code>completionIds</code>, and the data's <code>row</code>.
    </p>
  </div>
  {#if stage.form.reward === SAME}
    <Code {code} language="js" label="The code of the run's reward" readonly />
    {#if rewardCode.mayRun(code)}
      <div class="row">
        <button type="button" onclick={edit}>Replace my code with it</button>
        <p class="hint">This is the code that {stage.run?.title} trains with.</p>
      </div>
    {:else}
      <div class="offer row">
        <p role="alert">
          This code came with {stage.run?.title}, and does not run until you allow it. Read all of it first: it could
          read or delete your runs, and contact other sites.
        </p>
        <button type="button" onclick={() => rewardCode.allow(code)}>Allow this code to run</button>
      </div>
    {/if}
  {:else}
    <Code bind:code={rewardCode.text} language="js" label="Your reward's code" />
    <div class="row">
      {#if code !== EXAMPLE_REWARD}
        <button type="button" onclick={() => (rewardCode.text = EXAMPLE_REWARD)}>Go back to the example</button>
      {/if}
      <p class="hint">
        {rewardCode.unsaved
          ? "The browser refuses to keep it, so copy it before you leave."
          : "It is kept in this browser."}
        A link never carries code.
      </p>
    </div>
  {/if}
</section>

<style>
  /* Lines wrap, so that no part of the code lies out of sight. */
  section :global(.cm-editor .cm-content) {
    flex-shrink: 1;
    white-space: break-spaces;
    overflow-wrap: anywhere;
  }
</style>
