<script lang="ts">
  import Code from "../../ui/Code.svelte";

  /** Code to read, folded away under `label`. */
  const { label, code, language = "js" }: { label: string; code: string; language?: "js" | "wgsl" } = $props();

  let open = $state(false);
</script>

<details bind:open>
  <summary>{label}</summary>
  {#if open}
    <Code code={code.trimEnd()} {language} {label} readonly />
  {/if}
</details>
