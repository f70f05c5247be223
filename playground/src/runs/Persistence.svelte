<script lang="ts">
  import { checkStorage, type Persistence, persistStorage } from "../../../src/browser/internal.ts";
  import { worker } from "../worker/client.ts";

  let storage = $state.raw<Persistence>();
  let asked = $state(false);

  async function check(): Promise<void> {
    // Where nothing is stored, each run says so, and there is nothing to ask for.
    const isBlocked = (await worker.ask("refusalOf", []).catch(() => undefined)) === "blocked";
    storage = isBlocked ? undefined : await checkStorage();
  }

  async function ask(): Promise<void> {
    storage = await persistStorage();
    asked = true;
  }

  check();
</script>

<!-- The visitor may have answered the browser's prompt. -->
<svelte:window onfocus={check} />

{#if storage?.persistent}
  <p class="hint">This site's storage is persistent, so runs stay until you delete them or clear the site's data.</p>
{:else if storage}
  <section class="card" aria-label="Storage">
    <p>{storage.reason}</p>
    <p>
      To keep a run, press <strong>Download the run</strong>. Its zip opens again under Runs, here or in another
      browser.
    </p>
    <div class="row">
      <button type="button" onclick={ask}>Ask for persistent storage</button>
      <p class="hint" aria-live="polite">{asked ? "The browser declined." : ""}</p>
    </div>
  </section>
{/if}
