<script lang="ts">
  import { allow } from "../shell/allowed.ts";
  import { Transfer } from "./transfer.svelte.ts";

  const transfer = new Transfer();
  let asking = $state.raw<{ files: readonly File[]; remote: readonly string[] }>();

  async function open(files: readonly File[], allowRemote = false): Promise<void> {
    if (allowRemote && asking) allow(asking.remote);
    asking = undefined;
    const arrival = await transfer.open(files, allowRemote);
    if (arrival && "remote" in arrival) asking = { files, remote: arrival.remote };
  }

  function pick({ currentTarget: input }: { currentTarget: HTMLInputElement }): void {
    open([...(input.files ?? [])]);
    input.value = ""; // So that the same file can be picked again.
  }
</script>

<section class="card" aria-label="Open a run">
  <div>
    <h2>Open a run from a server or another browser</h2>
    <p class="hint">
      The runner's <code>pack</code> command makes a zip with the run's data. A run folder without its data can be
      looked at and sampled, but not continued. Nothing is uploaded.
    </p>
  </div>
  <div class="row">
    <label class="file-button"
      >Open a zip<input type="file" accept=".zip" disabled={transfer.busy} onchange={pick}></label
    >
    <label class="file-button"
      >Open a run folder<input type="file" webkitdirectory disabled={transfer.busy} onchange={pick}></label
    >
    <p class="hint" role="status">{transfer.status}</p>
  </div>
  {#if asking}
    <div class="row">
      <p role="alert">
        This run builds on <strong>{asking.remote.join(", ")}</strong>. Whenever you use the run, this page may fetch
        that from its site.
      </p>
      <button type="button" onclick={() => asking && open(asking.files, true)}>Allow that, and open it</button>
      <button type="button" onclick={() => (asking = undefined)}>Cancel</button>
    </div>
  {/if}
  {#if transfer.problem}
    <p class="problem" role="alert">{transfer.problem}</p>
  {/if}
</section>

<style>
  section {
    overflow-wrap: anywhere;
  }
</style>
