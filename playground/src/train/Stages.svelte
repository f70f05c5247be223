<script lang="ts">
  import { formatCount } from "../ui/format.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import { STAGES, TASKS, type Task } from "./stages.ts";

  function stateOf(task: Task): string {
    const run = pipeline.runs[task];
    if (!run || run.step === 0) return STAGES[task].gain;
    return run.phase === "finished" ? `${formatCount(run.step)} steps` : `At step ${formatCount(run.step)}`;
  }
</script>

<nav aria-label="Stages">
  <ol style:--count={TASKS.length}>
    {#each TASKS as task, index (task)}
      {const run = $derived(pipeline.runs[task])}
      <li>
        <a
          href={pipeline.linkTo(task)}
          aria-current={task === pipeline.task ? "step" : undefined}
          style:--done="{run?.totalSteps ? (100 * run.step) / run.totalSteps : 0}%"
        >
          <span class={["number", { finished: run?.phase === "finished" }]} aria-hidden="true"
            >{run?.phase === "finished" ? "✓" : index + 1}</span
          >
          <strong>{STAGES[task].label}</strong>
          <span class="hint">{stateOf(task)}</span>
        </a>
      </li>
    {/each}
  </ol>
</nav>

<style>
  ol {
    display: grid;
    grid-template-columns: repeat(var(--count), minmax(0, 1fr));
    gap: var(--gap);
    padding: 0;
    list-style: none;
    --gap: clamp(1rem, 3vw, 2.25rem);
  }

  li {
    position: relative;
    display: grid;
  }

  li + li::before {
    content: "→" / "";
    position: absolute;
    top: 50%;
    right: 100%;
    width: var(--gap);
    color: var(--muted);
    text-align: center;
    translate: 0 -50%;
  }

  a {
    display: grid;
    align-content: start;
    padding: 0.55rem clamp(0.5rem, 2vw, 1rem) 0.65rem;
    border: 1px solid var(--line);
    border-radius: 0.7rem;
    background:
      linear-gradient(var(--accent) 0 0) 0 100% / var(--done) 3px no-repeat,
      var(--wash, var(--card));
    color: inherit;
    line-height: 1.3;
    text-decoration: none;
  }

  a:hover,
  [aria-current] {
    border-color: var(--accent);
  }

  [aria-current] {
    --wash: var(--accent-wash);
  }

  .number {
    display: none;
  }

  @media (min-width: 40rem) {
    a {
      grid-template-columns: auto 1fr;
      column-gap: 0.75rem;
    }

    .number {
      display: grid;
      grid-row: span 2;
      align-self: center;
      place-items: center;
      width: 1.9rem;
      height: 1.9rem;
      border: 1px solid var(--edge);
      border-radius: 50%;
      color: var(--muted);
    }

    .finished {
      border-color: var(--accent);
      background: var(--accent);
      color: var(--on-accent);
    }
  }
</style>
