<script lang="ts">
  import { untrack } from "svelte";
  import type { Annotations } from "../runs/annotations.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import Tokens, { type Token } from "../ui/Tokens.svelte";
  import { worker } from "../worker/client.ts";
  import type { Side } from "./rewards.ts";
  import { leadOf } from "./rows.ts";
  import { nameOfRule, pickerAt, pickerOf, RULES } from "./rules.ts";

  interface Props {
    /** The run's. Its own rule and prompts are used, whatever the form now says. */
    folder: string;
    annotations: Annotations;
    reference: string;
    tuned: string;
    beta: number;
  }

  const { folder, annotations, reference, tuned, beta }: Props = $props();

  const SIDES = [
    ["reference", "Reference"],
    ["tuned", "Tuned"],
  ] as const;

  const [sampling, scoring] = [new Action(), new Action()];
  let rounds = $state.raw<readonly Record<"reference" | "tuned", Side>[]>([]);
  let scores = $state.raw<readonly number[]>();
  const latest = $derived(rounds.at(-1));
  /** The log-ratio that gets the full colour. A few tokens decide an answer, and the largest must not pale the others. */
  const full = $derived.by(() => {
    const pieces = SIDES.flatMap(([side]) => latest?.[side].shown.flatMap(({ pieces }) => pieces) ?? []);
    const sizes = pieces.map(({ logRatio }) => Math.abs(logRatio)).sort((a, b) => a - b);
    return Math.max(0.05, sizes[Math.floor(0.93 * sizes.length)] ?? 0);
  });
  const picker = $derived(pickerOf(annotations.experiment?.address));
  const ownRule = $derived(picker === "me" ? undefined : picker);
  /** For a run without a rule: the name of one to score it by. */
  let chosen = $state("");
  const rule = $derived.by(() => {
    const found = ownRule ?? (chosen ? pickerAt({ rule: chosen }) : undefined);
    return found === "me" ? undefined : found;
  });
  let hasOwnPrompts = $state(true);
  // A prop can be set again to the same value, which must not start the work again.
  const models = $derived(JSON.stringify([reference, tuned]));

  function more(): void {
    sampling.run(async (signal) => {
      const prompts = ownRule ? annotations.prompts : await worker.ask("promptsOfRun", [folder], signal);
      hasOwnPrompts = prompts?.length !== 0;
      const batch = { prompts: hasOwnPrompts ? prompts : undefined, seed: 0, round: rounds.length };
      const round = await worker.ask("compareSamples", [[reference, tuned], batch], signal);
      if (!signal.aborted) rounds = [...rounds, round];
    });
  }

  $effect(() => {
    void models;
    rounds = [];
    untrack(more);
    return () => sampling.stop();
  });

  $effect(() => {
    const [by, texts] = [rule, SIDES.map(([side]) => rounds.flatMap((round) => round[side].texts))];
    // Another rule's scores must not stand under this one's name.
    if (!ownRule || rounds.length === 0) scores = undefined;
    if (!by || rounds.length === 0) return;
    scoring.run(async (signal) => {
      const means = await Promise.all(texts.map((side) => worker.ask("meanScore", [by, side], signal)));
      if (!signal.aborted) scores = means;
    });
    return () => scoring.stop();
  });

  function signed(logRatio: number): string {
    const reward = Number((beta * logRatio).toFixed(2));
    return `${reward > 0 ? "+" : ""}${reward.toFixed(2)}`;
  }

  function tokensOf(sample: Side["shown"][number]): Token[] {
    const answer = sample.pieces.map(({ text, logRatio }) => ({
      text,
      shade: logRatio / full,
      title: `Reward ${signed(logRatio)}`,
    }));
    return [{ text: leadOf(sample) }, ...answer];
  }
</script>

<section class="card" aria-labelledby="comparison-title">
  <div>
    <h2 id="comparison-title">Before and after</h2>
    <p class="hint">Both models answer with the same fresh random numbers, so what differs is what DPO changed.</p>
  </div>

  {#if latest}
    <div class="sides">
      {#each SIDES as [side, name], index (side)}
        <div class="side" style:grid-row="span {latest[side].shown.length + 1}">
          <h3 aria-live="polite">{scores ? `${name} score ${scores[index].toFixed(2)}` : name}</h3>
          {#each latest[side].shown as sample, row (row)}
            <div class="sample">
              <Tokens tokens={tokensOf(sample)} />
              <span class="hint">reward {signed(sample.pieces.reduce((sum, { logRatio }) => sum + logRatio, 0))}</span>
            </div>
          {/each}
        </div>
      {/each}
    </div>
    <div>
      <p class="legend hint">
        <span>{signed(-full)} or less</span>
        <span class="scale"></span>
        <span>{signed(full)} or more</span>
      </p>
      <p class="hint">
        A token's colour shows whether DPO made it rarer or likelier. That is DPO's implicit reward, β (log p<sub
          >tuned</sub
        >
        − log p<sub>reference</sub>), with β = {beta}. ∎ ends an answer.
        {#if rule}
          A score is the mean over {rounds.length * latest.tuned.texts.length} answers of the rule {nameOfRule(rule)},
          {ownRule ? "which picked this run's pairs" : "which you chose here. The run does not name it"}.
        {/if}
        {#if !hasOwnPrompts}
          The prompts are the page's, and not from this run's data.
        {/if}
      </p>
    </div>
  {/if}

  <div class="row">
    <button type="button" disabled={gpu.missing} aria-disabled={sampling.busy} onclick={() => sampling.busy || more()}>
      More samples
    </button>
    {#if !ownRule}
      <label class="row">
        Score by
        <select bind:value={chosen}>
          <option value="">No rule</option>
          {#each Object.entries(RULES) as [name, { label }] (name)}
            <option value={name}>{label}</option>
          {/each}
        </select>
      </label>
    {/if}
    <p class="hint" role="status">{sampling.busy ? "Sampling both models…" : ""}</p>
  </div>
  {#if sampling.problem ?? scoring.problem}
    <p class="problem" role="alert">{sampling.problem ?? scoring.problem}</p>
  {/if}
</section>

<style>
  .sides {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(15rem, 100%), 1fr));
    gap: 0.5rem 1.5rem;
  }

  /* The two answers to a prompt stay level. */
  .side {
    display: grid;
    grid-template-rows: subgrid;
  }

  h3 {
    font-size: 1.25rem;
    font-variant-numeric: tabular-nums;
  }

  .sample {
    padding-top: 0.4rem;
    border-top: 1px solid var(--line);
  }

  select {
    width: auto;
  }

  .legend {
    display: flex;
    align-items: center;
    gap: 0.6rem;
    margin-bottom: 0.35rem;
  }

  .scale {
    flex: 0 1 10rem;
    min-width: 3rem;
    height: 0.8rem;
    border-radius: 0.2rem;
    background: linear-gradient(to right, var(--series-2), transparent, var(--accent));
    opacity: 0.38;
  }
</style>
