<script lang="ts">
  import type { Action } from "../ui/action.svelte.ts";
  import { worker } from "../worker/client.ts";
  import type { Square } from "./jobs.ts";
  import Pixels from "./Pixels.svelte";

  interface Props {
    model: string;
    file: File | undefined;
    /** Reads the file. The prompt shows its problem. */
    reading: Action;
  }

  let { model, file = $bindable(), reading }: Props = $props();

  let seen = $state.raw<{ image: Square; name: string }>();
  let field = $state<HTMLElement>();

  $effect(() => {
    const [name, given] = [model, file];
    [seen, reading.problem] = [undefined, undefined];
    if (!given) return;
    reading.run(async (signal) => {
      const image = await worker.ask("asSeenBy", [name, given], signal);
      if (!signal.aborted) seen = { image, name: given.name };
    });
    return () => reading.stop();
  });

  function pick({ currentTarget: input }: { currentTarget: HTMLInputElement }): void {
    file = input.files?.[0] ?? file;
    input.value = ""; // So that the same file can be picked again.
  }

  /** The focus goes to the field, since its button is gone. */
  function remove(): void {
    file = undefined;
    field?.focus();
  }
</script>

<div class="row">
  {#if seen}
    <Pixels image={seen.image} label={seen.name} />
  {/if}
  <label class="file-button"
    >Choose an image<input
      type="file"
      accept="image/png,image/jpeg,image/webp"
      bind:this={field}
      onchange={pick}
    ></label
  >
  {#if file}
    <button type="button" onclick={remove}>Remove the image</button>
  {:else}
    <p class="hint">Or drop a PNG, JPEG or WebP here.</p>
  {/if}
</div>
