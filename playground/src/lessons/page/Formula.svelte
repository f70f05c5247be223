<script lang="ts">
  import katex from "katex";
  import "katex/dist/katex.min.css";

  /** A `block` stands on a line of its own. It breaks at its operators, so it fits a phone. */
  const { tex, block = false }: { tex: string; block?: boolean } = $props();
</script>

<span class={{ block }} {@attach (element) => katex.render(block ? `\\displaystyle ${tex}` : tex, element)}></span>

<style>
  .block {
    display: block;
    font-size: clamp(0.85rem, 3.6vw, 1rem);
    line-height: 2.4;
    text-align: center;
  }
</style>
