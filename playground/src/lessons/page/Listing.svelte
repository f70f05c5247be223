<script lang="ts">
  import Code from "../../ui/Code.svelte";

  interface Props {
    /** The code is folded away under this. */
    label: string;
    code: string;
    language?: "js" | "wgsl";
    open?: boolean;
    /** The library's lines are longer than the prose is wide. */
    wide?: boolean;
  }

  let { label, code, language = "js", open = $bindable(false), wide = false }: Props = $props();
</script>

<details bind:open>
  <summary>{label}</summary>
  {#if open}
    <div class={{ wide }}><Code code={code.trimEnd()} {language} {label} readonly /></div>
  {/if}
</details>

<style>
  .wide {
    margin-inline: clamp(-7rem, 29rem - 50vw, 0rem);
  }
</style>
