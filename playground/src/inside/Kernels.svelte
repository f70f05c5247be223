<script lang="ts">
  import { Action } from "../ui/action.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import { formatBytes, formatCount } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import type { timeStep } from "./jobs.ts";
  import Pending from "./Pending.svelte";
  import type { PartProps } from "./part.ts";
  import ShaderDialog from "./ShaderDialog.svelte";
  import { formatShare } from "./softmax.ts";

  type Timing = Awaited<ReturnType<typeof timeStep>>;

  const { choice }: PartProps = $props();

  const size = new Answer(
    () => choice,
    (question, signal) => worker.ask("sizeStep", [question], signal),
  );
  const action = new Action();
  $effect(() => () => action.stop());

  let timing = $state.raw<Timing>();
  let opened = $state.raw<Timing["kernels"][number]>();

  /** In billions a second. Nothing, where the count is not known or the time was rounded away. */
  function rate(count: number, ms: number): string {
    return count > 0 && ms > 0 ? (count / ms / 1e6).toFixed(1) : "";
  }

  function toggle(): void {
    if (action.busy) action.stop();
    else {
      void action.run(async (signal) => {
        timing = await worker.ask("timeStep", [choice], signal);
      });
    }
  }
</script>

<Pending answer={size} waiting="Planning a step…" />
{#if size.value}
  <section class="card">
    <div class="row">
      <button type="button" class="primary" onclick={toggle}>{action.busy ? "Stop" : "Time a step"}</button>
      <p class="hint" role="status">
        {#if action.busy}
          Compiling the shaders, then timing. Other work on the GPU, such as training, disturbs the figures.
        {:else}
          It trains a scratch copy on {formatCount(size.value.rows)} rows, in {formatBytes(size.value.gpuBytes)} of GPU
          memory. No run is changed.
        {/if}
      </p>
    </div>
    {#if action.problem}
      <p class="problem" role="alert">{action.problem}</p>
    {/if}
    {#if timing}
      {const { kernels, adapter, software, clock, repeats } = $derived(timing)}
      {const total = $derived(kernels.reduce((sum, { ms }) => sum + ms, 0))}
      <div>
        <h2>
          {total.toFixed(1)} ms in
          {formatCount(kernels.reduce((sum, { dispatches }) => sum + dispatches, 0))} dispatches
        </h2>
        <p class="hint">
          On {adapter}, over {repeats} {repeats === 1 ? "step" : "steps"}.
          {#if software}
            <strong>This is a software adapter: it runs on the CPU, and a GPU's times and shares would differ.</strong>
          {/if}
          {#if clock === "timestamps"}
            Measured with the adapter's timestamp queries.
          {:else}
            Measured with timed submits, since the adapter has no timestamp queries. Each includes the wait for it, so
            small kernels look slower than they are.
          {/if}
          Pick a kernel for its WGSL.
        </p>
      </div>
      <table>
        <thead>
          <tr>
            <th scope="col">Kernel</th>
            <th scope="col">Count</th>
            <th scope="col" class="rate">GFLOP/s</th>
            <th scope="col" class="rate">GB/s</th>
            <th scope="col">ms</th>
            <th scope="col">Share</th>
          </tr>
        </thead>
        <tbody>
          {#each kernels as kernel (kernel.name)}
            <tr>
              <th scope="row" style:--length="{(100 * kernel.ms) / (kernels[0].ms || 1)}%">
                <button type="button" onclick={() => (opened = kernel)}>{kernel.name}</button>
              </th>
              <td>{formatCount(kernel.dispatches)}</td>
              <td class="rate">{rate(kernel.flops, kernel.ms)}</td>
              <td class="rate">{rate(kernel.bytes, kernel.ms)}</td>
              <td>{kernel.ms.toFixed(total < 10 ? 3 : 2)}</td>
              <td>{formatShare(kernel.ms / (total || 1))}</td>
            </tr>
          {/each}
        </tbody>
      </table>
    {/if}
  </section>
{/if}
{#if opened}
  <ShaderDialog name={opened.name} shaders={opened.shaders} onclose={() => (opened = undefined)} />
{/if}

<style>
  table {
    border-spacing: 0 2px;
    font-size: 0.875rem;
    font-variant-numeric: tabular-nums;
  }

  thead {
    color: var(--muted);
  }

  th {
    font-weight: 400;
  }

  td,
  th + th {
    padding-left: clamp(0.5rem, 3vw, 2.5rem);
    text-align: right;
    white-space: nowrap;
  }

  @media (max-width: 36rem) {
    .rate {
      display: none;
    }
  }

  th:first-child {
    width: 100%;
    text-align: left;
  }

  tbody th:first-child {
    background: linear-gradient(
      to right,
      color-mix(in srgb, var(--accent) 28%, transparent) var(--length),
      transparent 0
    );
  }

  th button {
    width: 100%;
    min-height: 1.8rem;
    padding: 0 0.4rem;
    border-color: transparent;
    border-radius: 0;
    text-align: left;
    overflow-wrap: anywhere;
  }

  th button:hover {
    border-color: var(--accent);
  }
</style>
