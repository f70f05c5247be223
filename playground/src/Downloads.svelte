<script lang="ts">
  import { readFolder } from "../../src/browser/index.ts";
  import { formatBytes, messageOf } from "./format.ts";
  import type { Run } from "./run.svelte.ts";

  const { run, folder }: { run: Run; folder: string } = $props();

  function linkTo(file: File): (link: HTMLAnchorElement) => () => void {
    return (link) => {
      const address = URL.createObjectURL(file);
      link.href = address;
      return () => URL.revokeObjectURL(address);
    };
  }

  function noteDownload({ name }: File): void {
    if (name === "model.safetensors") run.downloadedStep = run.step;
  }
</script>

<section class="card" aria-labelledby="keep">
  <div>
    <h2 id="keep">Keep it</h2>
    <p class="hint">The model is gone once this page closes. In one folder, these files load in transformers.</p>
  </div>
  {#await readFolder(folder) then files}
    <ul>
      {#each files as file (file.name)}
        <li>
          <a href={file.name} download={file.name} onclick={() => noteDownload(file)} {@attach linkTo(file)}
            >{file.name}</a
          >
          <span class="hint">{formatBytes(file.size)}</span>
        </li>
      {/each}
    </ul>
  {:catch failure}
    <p class="problem" role="alert">{messageOf(failure)}</p>
  {/await}
</section>

<style>
  ul {
    display: flex;
    flex-wrap: wrap;
    gap: 0.6rem 1.5rem;
    padding: 0;
    list-style: none;
  }

  a {
    font: 0.9rem var(--mono);
  }
</style>
