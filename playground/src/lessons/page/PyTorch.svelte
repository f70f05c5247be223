<script lang="ts">
  /** Python that does what the prose beside it says. test/parity/lessons.test.ts runs a lesson's blocks in order. */
  const { code }: { code: string } = $props();

  const lines = $derived.by(() => {
    const written = code.split("\n").filter((line) => line.trim());
    const margin = written[0].search(/\S/);
    return written.map((line) => {
      const [statement, comment] = line.slice(margin).split(/(#.*)/);
      return { statement, comment, indent: line.search(/\S/) - margin };
    });
  });
</script>

<div>
  <strong>In PyTorch</strong>
  {#each lines as { statement, comment, indent }, place (place)}
    <code style:--hang="{indent + 2}ch">{statement}<span>{comment}</span></code>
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
    padding-left: var(--hang);
    font-size: 0.85rem;
    text-indent: calc(-1 * var(--hang));
    white-space: pre-wrap;
  }

  span {
    display: inline-block;
    color: var(--muted);
    text-indent: 0;
  }
</style>
