<script lang="ts">
  import { route } from "../../shell/route.svelte.ts";
  import { LESSONS } from "../catalog.ts";
  import { setFolder } from "./cells.ts";
  import { notebook } from "./notebook.svelte.ts";

  const { index }: { index: number } = $props();

  const lesson = $derived(LESSONS[index]);
  const [previous, next] = $derived([LESSONS[index - 1], LESSONS[index + 1]]);

  setFolder(() => lesson.folder);
</script>

<article class="stack">
  <header>
    <p class="hint">
      <a href={route.to("lessons")}>Lessons</a>
      · {index + 1} of {LESSONS.length}{notebook.hasPassed(lesson.folder) ? " · solved" : ""}
    </p>
    <h1>{lesson.title}</h1>
    <p class="lead">{lesson.summary}</p>
  </header>
  <lesson.Body />
  <nav aria-label="Lessons">
    {#if previous}
      <a rel="prev" href={route.to(`lessons/${previous.slug}`)}><span class="hint">Previous</span> {previous.title}</a>
    {/if}
    {#if next}
      <a rel="next" href={route.to(`lessons/${next.slug}`)}><span class="hint">Next</span> {next.title}</a>
    {/if}
  </nav>
</article>

<style>
  article {
    width: 100%;
    max-width: 52rem;
    margin-inline: auto;
    line-height: 1.65;
  }

  h1 {
    margin-top: 0.5rem;
  }

  article > :global(h2) {
    margin-top: 1.25rem;
    font-size: 1.2rem;
  }

  article :global(code) {
    overflow-wrap: anywhere;
  }

  article :global(:is(p, li) > code) {
    padding: 0.1em 0.25em;
    border-radius: 0.25rem;
    background: var(--accent-wash);
  }

  article > :global(:is(ul, ol)) {
    padding-left: 1.4rem;
  }

  article :global(details[open] > summary) {
    margin-bottom: 0.5rem;
  }

  nav {
    display: grid;
    grid-template-columns: 1fr 1fr;
    gap: 1rem;
    margin-top: 1.5rem;
    padding-top: 1rem;
    border-top: 1px solid var(--line);
  }

  nav a {
    display: grid;
    align-content: start;
    text-decoration: none;
  }

  [rel="next"] {
    grid-column: 2;
    text-align: right;
  }
</style>
