<script lang="ts">
  /** `label` completes "Copy …" for a screen reader. */
  const { line, label }: { line: string; label: string } = $props();

  let code = $state<HTMLElement>();
  let copied = $state<string>();

  /** An embedding page may forbid the clipboard. The line is then selected, ready for Ctrl-C. */
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(line);
      copied = line;
    } catch {
      if (code) getSelection()?.selectAllChildren(code);
    }
  }
</script>

<div>
  <code bind:this={code}
    >{#each line.split(/(--\S+)/) as part, index (index)}
      <span class={{ flag: index % 2 }}>{part}</span>
    {/each}</code
  >
  <button
    type="button"
    onclick={copy}
    onblur={() => (copied = undefined)}
    aria-label="{copied === line ? "Copied" : "Copy"} {label}"
  >
    {copied === line ? "Copied" : "Copy"}
  </button>
</div>

<style>
  div {
    display: flex;
    align-items: center;
    justify-content: space-between;
    gap: 0.75rem;
    padding-left: 0.9rem;
    border-radius: 0.5rem;
    background: var(--page);
  }

  code {
    padding-block: 0.5rem;
    overflow-wrap: anywhere;
  }

  .flag {
    white-space: nowrap;
  }

  button {
    flex: none;
    border-color: transparent;
    color: var(--accent);
    font-size: 0.9rem;
  }
</style>
