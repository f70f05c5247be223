<script lang="ts">
  interface Props {
    text: string;
    /** Completes "Copy …" for a screen reader. */
    label: string;
    /** An embedding page may forbid the clipboard. This then gives the element to select, ready for Ctrl-C. */
    shownIn(): HTMLElement | undefined;
  }

  const { text, label, shownIn }: Props = $props();

  let copied = $state<string>();

  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      copied = text;
    } catch {
      const element = shownIn();
      if (element) getSelection()?.selectAllChildren(element);
    }
  }
</script>

<button
  type="button"
  onclick={copy}
  onblur={() => (copied = undefined)}
  aria-label="{copied === text ? "Copied" : "Copy"} {label}"
>
  {copied === text ? "Copied" : "Copy"}
</button>

<style>
  button {
    flex: none;
    border-color: transparent;
    color: var(--accent);
    font-size: 0.9rem;
  }
</style>
