<script lang="ts">
  import type { EventOf } from "../train/run-view.svelte.ts";
  import { formatCount } from "../ui/format.ts";
  import Written from "../ui/Written.svelte";

  const { step, groups }: EventOf<"completions"> = $props();

  /** Short completions fit in groups side by side. */
  const SHORT = 12;
  const areShort = $derived(groups.every(({ completions }) => completions.every(({ text }) => text.length <= SHORT)));

  /** A reward that equals the mean may still differ from it by rounding. */
  const SHOWN_AS_ZERO = 0.005;
  const signed = new Intl.NumberFormat("en-US", {
    minimumFractionDigits: 2,
    maximumFractionDigits: 2,
    signDisplay: "exceptZero",
  });
</script>

<section class="card" aria-labelledby="completions">
  <div>
    <h2 id="completions">Groups of completions at step {formatCount(step)}</h2>
    <p class="hint">
      A completion's advantage is how much better its reward is than its group's mean. Those above 0 become likelier,
      and those below rarer.
    </p>
  </div>
  <div class={["groups", { areShort }]}>
    {#each groups as { prompt, completions }, index (index)}
      <div>
        <table>
          <caption>
            <Written {prompt} text="" />
          </caption>
          <thead class="hint">
            <tr>
              <th>Completion</th>
              <th>Reward</th>
              <th>Advantage</th>
            </tr>
          </thead>
          <tbody>
            {#each completions.toSorted((a, b) => b.reward - a.reward) as { text, reward, advantage }, row (row)}
              <tr class={{ above: advantage >= SHOWN_AS_ZERO, below: advantage <= -SHOWN_AS_ZERO }}>
                <td><Written prompt="" text={text || "(nothing)"} /></td>
                <td>{Number(reward.toPrecision(3))}</td>
                <td>{signed.format(advantage)}</td>
              </tr>
            {/each}
          </tbody>
        </table>
        <p class="hint">
          {completions.every(({ advantage }) => advantage === 0) ? "Equal rewards: this group teaches nothing." : ""}
        </p>
      </div>
    {/each}
  </div>
</section>

<style>
  .groups {
    display: grid;
    gap: 0.75rem 2rem;
  }

  .areShort {
    grid-template-columns: repeat(auto-fit, minmax(min(100%, max(16rem, 40%)), 1fr));
  }

  table {
    width: 100%;
    border-collapse: collapse;
    font-size: 0.9rem;
    font-variant-numeric: tabular-nums;
  }

  caption,
  th,
  td {
    padding: 0 0.4rem;
    font-weight: inherit;
    text-align: right;
    vertical-align: baseline;
  }

  caption,
  tr > :first-child {
    width: 100%;
    text-align: left;
  }

  th {
    border-bottom: 1px solid var(--line);
  }

  .above {
    background: var(--accent-wash);
  }

  .above > :last-child {
    color: var(--accent);
    font-weight: 600;
  }

  .below > :last-child {
    color: var(--danger);
  }

  /* Its line is kept free, so that the groups stay in place from step to step. */
  table + p {
    min-height: 1lh;
    padding: 0 0.4rem;
  }
</style>
