<script lang="ts">
  const { prompt, text }: { prompt: string; text: string } = $props();
</script>

<p><strong>{prompt}</strong><samp>{text}</samp></p>

<style>
  p {
    font: 0.9rem / 1.6 var(--mono);
    white-space: pre-wrap;
    overflow-wrap: anywhere;
  }

  strong {
    color: var(--accent);
  }

  samp {
    font: inherit;
  }
</style>
