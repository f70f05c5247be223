<script lang="ts">
  interface Props {
    answer: { readonly problem?: string; readonly value: unknown };
    /** What is shown until the first value arrives. */
    waiting: string;
  }

  const { answer, waiting }: Props = $props();
</script>

{#if answer.problem}
  <p class="problem" role="alert">{answer.problem}</p>
{:else if answer.value === undefined}
  <p class="hint" role="status">{waiting}</p>
{/if}
