<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import { formatCount } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import Ladder from "./Ladder.svelte";
  import NodeDetails from "./NodeDetails.svelte";
  import Pending from "./Pending.svelte";
  import type { PartProps } from "./part.ts";
  import ShaderDialog from "./ShaderDialog.svelte";

  const { choice }: PartProps = $props();

  const graph = new Answer(
    () => choice,
    (question, signal) => worker.ask("traceStep", [question], signal),
  );

  let active = $state<number>();
  let opened = $state<number>();

  function show(part: string): void {
    active = undefined;
    route.set({ part });
  }
</script>

<Pending answer={graph} waiting="Tracing a step…" />
{#if graph.value}
  {const { nodes, shaders, hash } = $derived(graph.value)}
  {const parts = $derived([...new Set(nodes.map(({ part }) => part))])}
  {const part = $derived(parts.find((name) => name === route.params.part) ?? "Layer 1")}
  <div class="stack halves">
    <section class="card">
      <nav class="row" aria-label="Parts of the step">
        {#each parts as name (name)}
          <button
            type="button"
            class={{ primary: name === part }}
            aria-pressed={name === part}
            onclick={() => show(name)}
          >
            {name}
          </button>
        {/each}
      </nav>
      <Ladder {nodes} {part} {active} onpoint={(index) => (active = index)} onopen={(index) => (opened = index)} />
    </section>
    <div class="stack side">
      <section class="card">
        <p>
          This step has {formatCount(nodes.length)} nodes, each a kernel on the GPU. Beside a forward node stand those
          that work out its derivative, and ∇ marks a weight's gradient.
        </p>
        <p class="hint">
          Point at a node for its shapes and its inputs, which get a dashed edge. Pick it for its WGSL.
        </p>
        <p class="hint">Its graph_hash is the same in a tab and on a server: <code>{hash}</code></p>
      </section>
      {#if active !== undefined}
        <section class="card details" aria-label="The node" aria-live="polite">
          <h2>{nodes[active].fullName}</h2>
          <NodeDetails {nodes} index={active} />
        </section>
      {/if}
    </div>
  </div>
  {#if opened !== undefined}
    <ShaderDialog
      name={nodes[opened].fullName}
      shaders={[shaders[nodes[opened].shader]]}
      onclose={() => (opened = undefined)}
    >
      <NodeDetails {nodes} index={opened} />
    </ShaderDialog>
  {/if}
{/if}

<style>
  .halves {
    align-items: start;
  }

  nav {
    gap: 0.35rem;
  }

  nav button {
    min-height: 2.1rem;
    padding: 0 0.7rem;
    font-size: 0.85rem;
  }

  code {
    overflow-wrap: anywhere;
  }

  /* A phone has no room beside the graph, and no pointer. The dialog has the same details. */
  @media (width < 52rem) {
    .side {
      order: -1;
    }

    .details {
      display: none;
    }
  }

  @media (width >= 52rem) {
    .halves {
      grid-template-columns: minmax(0, 1.7fr) minmax(0, 1fr);
    }

    .side {
      position: sticky;
      top: 1rem;
    }
  }
</style>
