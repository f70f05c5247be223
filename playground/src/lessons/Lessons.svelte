<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { LESSONS } from "./catalog.ts";
  import { notebook } from "./page/notebook.svelte.ts";
  import Reader from "./page/Reader.svelte";

  const index = $derived(LESSONS.findIndex(({ slug }) => slug === route.path[1]));
  const lessons = $derived(LESSONS.map((lesson) => ({ ...lesson, done: notebook.hasPassed(lesson.folder) })));
  const passed = $derived(lessons.filter(({ done }) => done).length);
</script>

{#if index >= 0}
  {#key index}
    <Reader {index} />
  {/key}
{:else}
  {#if route.path[1]}
    <p class="problem" role="alert">There is no lesson called "{route.path[1]}".</p>
  {/if}
  <header>
    <h1>Lessons</h1>
    <p class="lead">
      From one gradient to eight GPUs, and on to speech. Each lesson has code to edit and run in this tab, the same
      ideas in PyTorch, and an exercise that checks itself. You need some JavaScript, and to know what a derivative is.
    </p>
  </header>
  <label class="row hint">
    <progress value={passed} max={LESSONS.length}></progress>
    {passed} of {LESSONS.length} exercises passed
  </label>
  <ol>
    {#each lessons as { folder, slug, title, summary, done }, place (folder)}
      <li>
        <a class="card" href={route.to(`lessons/${slug}`)}>
          <span class={["number", { done }]} role="img" aria-label="Lesson {place + 1}{done ? ", passed" : ""}">
            {done ? "✓" : place + 1}
          </span>
          <div>
            <strong>{title}</strong>
            <p class="hint">{summary}</p>
          </div>
        </a>
      </li>
    {/each}
  </ol>
{/if}

<style>
  header {
    max-width: 50rem;
  }

  ol {
    display: grid;
    grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr));
    gap: 0.75rem;
    padding: 0;
    list-style: none;
  }

  .card {
    grid-template-columns: auto minmax(0, 1fr);
    height: 100%;
    padding: 1rem;
    color: inherit;
    text-decoration: none;
  }

  .card:hover {
    border-color: var(--accent);
  }

  .number {
    display: grid;
    place-items: center;
    width: 2.25rem;
    height: 2.25rem;
    border-radius: 50%;
    background: var(--accent-wash);
    color: var(--accent);
    font-weight: 600;
  }

  .done {
    background: var(--accent);
    color: var(--on-accent);
  }
</style>
