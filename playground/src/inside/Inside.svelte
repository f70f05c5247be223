<script lang="ts">
  import { STARTER } from "../preferences/starter.ts";
  import AskToFetch from "../shell/AskToFetch.svelte";
  import { allow, allowed } from "../shell/allowed.ts";
  import { route } from "../shell/route.svelte.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { unaskedAmong } from "../shell/unasked.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import { formatBytes } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import Pending from "./Pending.svelte";
  import Subject from "./Subject.svelte";

  const PARTS = {
    tokens: { label: "Next token", load: () => import("./NextToken.svelte") },
    attention: { label: "Attention", load: () => import("./Attention.svelte") },
    graph: { label: "The step's graph", load: () => import("./Graph.svelte") },
    kernels: { label: "Time per kernel", load: () => import("./Kernels.svelte") },
  };
  const TASKS = ["pretrain", "sft", "dpo"] as const;

  const part = $derived((Object.hasOwn(PARTS, route.path[1]) ? route.path[1] : "tokens") as keyof typeof PARTS);
  const loading = $derived(PARTS[part].load());
  const model = $derived(route.params.model || STARTER);
  const ids = $derived(route.params.ids?.split(",").map(Number));
  const task = $derived(TASKS.find((name) => name === route.params.task));

  let progress = $state<string>();
  const sources = new Answer(() => (gpu.support?.supported ? { model, allowed: [...allowed] } : undefined), open);
  const unasked = $derived(sources.value?.unasked ?? []);
  const example = $derived(sources.value?.name === model ? sources.value.example : undefined);
  const text = $derived(route.params.text ?? example?.text ?? "");

  async function open(question: { model: string; allowed: string[] }, signal: AbortSignal) {
    progress = undefined;
    const remote = await worker.ask("remoteSources", [question.model], signal);
    const unasked = unaskedAmong(remote, question.allowed);
    if (unasked.length === 0 && remote.includes(question.model)) {
      for await (const step of worker.follow("openModel", [question.model], signal)) {
        if (typeof step !== "string") progress = `${step.what}: ${formatBytes(step.done)}`;
      }
    }
    const example = unasked.length === 0 ? await worker.ask("exampleFor", [question.model], signal) : undefined;
    return { name: question.model, unasked, example };
  }
</script>

<div>
  <h1>Look inside</h1>
  <p class="lead">What a model expects, where it looks, and what the GPU does to train it.</p>
</div>

<nav aria-label="Parts">
  {#each Object.entries(PARTS) as [name, { label }] (name)}
    <a href={route.to(`inside/${name}`, route.params)} aria-current={name === part ? "page" : undefined}>{label}</a>
  {/each}
</nav>

<Subject {model} {text} {task} reads={part === "tokens" || part === "attention"} onopen={(name) => allow([name])} />

{#if sources.busy || sources.value?.name !== model}
  {#if !gpu.missing}
    <Pending answer={{ problem: sources.problem, value: undefined }} waiting={progress ?? "Opening the model…"} />
  {/if}
{:else if unasked.length > 0}
  <AskToFetch names={unasked} />
{:else}
  {#await loading then { default: Part }}
    {#key `${model} ${task}`}
      <Part passage={{ model, text, ids, prompts: example?.prompts }} choice={{ model, task }} />
    {/key}
  {:catch}
    <p class="problem" role="alert">This part did not load. Check the connection, and reload the page.</p>
  {/await}
{/if}

<style>
  nav {
    display: grid;
    grid-template-columns: repeat(4, max-content);
    gap: 0.5rem;
  }

  a {
    padding: 0.55rem 1rem;
    border: 1px solid var(--line);
    border-radius: 0.5rem;
    background: var(--card);
    color: var(--ink);
    text-align: center;
    text-decoration: none;
  }

  a:hover,
  [aria-current] {
    border-color: var(--accent);
  }

  [aria-current] {
    background: var(--accent);
    color: var(--on-accent);
  }

  @media (width < 42rem) {
    nav {
      grid-template-columns: 1fr 1fr;
    }

    a {
      padding-inline: 0.25rem;
    }
  }
</style>
