<script lang="ts">
  /** Python that does what the prose beside it says. test/parity/lessons.test.ts runs a lesson's blocks in order. */
  const { code }: { code: string } = $props();

  const lines = $derived.by(() => {
    const written = code.split("\n").filter((line) => line.trim());
    const margin = written[0].search(/\S/);
    return written.map((line) => line.slice(margin).split(/(#.*)/));
  });
</script>

<div>
  <strong>In PyTorch</strong>
  {#each lines as [statement, comment], place (place)}
    <code>{statement}<span>{comment}</span></code>
  {/each}
</div>

<style>
  div {
    padding: 0.5rem clamp(0.5rem, 2vw, 1rem) 0.6rem;
    border-left: 3px solid var(--series-2);
    border-radius: 0 0.5rem 0.5rem 0;
    background: var(--card);
  }

  strong {
    color: var(--series-2);
    font-size: 0.8rem;
    font-weight: 600;
  }

  /* A line that is too long for a phone wraps with a hanging indent. */
  code {
    display: block;
    padding-left: 3ch;
    font-size: 0.85rem;
    text-indent: -3ch;
    white-space: pre-wrap;
  }

  span {
    color: var(--muted);
  }
</style>
