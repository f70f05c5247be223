<script lang="ts">
  import { counted, formatCount } from "../ui/format.ts";
  import { pipeline } from "./pipeline.svelte.ts";
  import { STAGES, TASKS, type Task } from "./stages.ts";

  /** The stages from this one on are three ways to align a model, and none follows another. */
  const ALIGNING = TASKS.indexOf("dpo");

  function stateOf(task: Task): string {
    const run = pipeline.runs[task];
    if (!run || run.step === 0) return STAGES[task].gain;
    return run.phase === "finished" ? counted(run.step, "step") : `At step ${formatCount(run.step)}`;
  }
</script>

<nav aria-label="Stages">
  <ol>
    {#each TASKS as task, index (task)}
      {const run = $derived(pipeline.runs[task])}
      <li class={{ alternative: index > ALIGNING }}>
        <a
          href={pipeline.linkTo(task)}
          aria-current={task === pipeline.task ? "step" : undefined}
          style:--done="{run?.totalSteps ? (100 * run.step) / run.totalSteps : 0}%"
        >
          <span class={["number", { finished: run?.phase === "finished" }]} aria-hidden="true"
            >{run?.phase === "finished" ? "✓" : Math.min(index, ALIGNING) + 1}</span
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
    display: flex;
    gap: var(--gap);
    padding: 0;
    list-style: none;
    --gap: clamp(1.1rem, 2.75vw, 2rem);
  }

  li {
    position: relative;
    display: grid;
    flex: 1 1 auto;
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

  li.alternative::before {
    content: "or";
    font-size: 0.75rem;
  }

  a {
    display: grid;
    align-content: center;
    min-height: 2.75rem;
    padding: 0.55rem clamp(0.2rem, 1.1vw, 0.8rem) 0.65rem;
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

  @media (width < 40rem) {
    a {
      font-size: 0.8rem;
      text-align: center;
    }

    /* A screen reader still says it. */
    .hint {
      position: absolute;
      width: 1px;
      height: 1px;
      overflow: hidden;
      clip-path: inset(50%);
    }
  }

  @media (min-width: 40rem) {
    li {
      flex-basis: 0;
    }

    a {
      align-content: start;
    }
  }

  @media (min-width: 64rem) {
    a {
      grid-template-columns: auto 1fr;
      column-gap: 0.6rem;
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
