<script lang="ts">
  import type { Snippet } from "svelte";
  import Code from "../ui/Code.svelte";

  interface Props {
    name: string;
    /** The WGSL of each form of the kernel. */
    shaders: readonly string[];
    onclose(): void;
    children?: Snippet;
  }

  const { name, shaders, onclose, children }: Props = $props();

  let form = $state(0);

  /** A shader is put together from pieces, each with the indentation of its own file. */
  function indented(source: string): string {
    let depth = 0;
    const lines = source.split("\n").map((line) => {
      const code = line.replace(/\/\/.*/, "").trim();
      const level = depth - Number(/^[)}]/.test(code));
      depth += code.split(/[({]/).length - code.split(/[)}]/).length;
      return line.trim() && "  ".repeat(Math.max(0, level)) + line.trim();
    });
    return lines
      .join("\n")
      .replace(/\n{3,}/g, "\n\n")
      .trim();
  }
</script>

<dialog aria-label="WGSL of {name}" {onclose} {@attach (dialog) => dialog.showModal()}>
  <div class="stack">
    <form method="dialog" class="row">
      <h2>{name}</h2>
      <button type="submit">Close</button>
    </form>
    {@render children?.()}
    {#if shaders.length > 1}
      <label class="field">
        It runs in {shaders.length} forms, for different shapes or with an addition fused in
        <select bind:value={form}>
          {#each shaders.keys() as index (index)}
            <option value={index}>Form {index + 1}</option>
          {/each}
        </select>
      </label>
    {/if}
    <Code code={indented(shaders[form])} language="wgsl" label="WGSL of {name}" readonly />
  </div>
</dialog>

<style>
  dialog {
    width: min(58rem, 100% - 1rem);
    max-width: none;
    margin: auto;
    padding: clamp(0.75rem, 3vw, 1.5rem);
    border: 1px solid var(--edge);
    border-radius: 0.9rem;
    background: var(--card);
    color: inherit;
  }

  dialog::backdrop {
    background: rgb(0 0 0 / 45%);
  }

  form {
    justify-content: space-between;
  }
</style>
