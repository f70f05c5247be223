<script lang="ts">
  import { type Exchange, labelOf, rate } from "./rating.ts";

  /** `unfit` says why the answer cannot be trained on. */
  const { exchange, unfit }: { exchange: Exchange; unfit?: string } = $props();

  const THUMBS = [
    { name: "Thumb up", label: true },
    { name: "Thumb down", label: false },
  ];

  const given = $derived(unfit === undefined ? labelOf(exchange) : undefined);

  /** The second click of a double click would take the thumb back. */
  function press({ detail }: MouseEvent, label: boolean): void {
    if (detail <= 1) rate(exchange, given === label ? undefined : label);
  }
</script>

<div class="row">
  {#each THUMBS as { name, label } (name)}
    <button
      type="button"
      class={{ down: !label }}
      title={name}
      aria-label={name}
      aria-pressed={given === label}
      disabled={unfit !== undefined}
      onclick={(event) => press(event, label)}
    >
      <svg viewBox="0 0 24 24" aria-hidden="true">
        <path d="M3 11h4v10H3zM7 11l4-8c2 0 3 1.3 3 3l-.7 3.5H19a2 2 0 0 1 2 2.4l-1.6 7.5a2 2 0 0 1-2 1.6H7" />
      </svg>
    </button>
  {/each}
  {#if unfit}
    <span class="hint">{unfit}</span>
  {/if}
</div>

<style>
  .row {
    flex-wrap: nowrap;
    gap: 0.4rem;
  }

  button {
    --pressed: var(--accent);
    display: grid;
    flex: none;
    place-items: center;
    width: 2.75rem;
    padding: 0;
    border-color: var(--line);
    color: var(--muted);
  }

  .down {
    --pressed: var(--danger);
  }

  button:enabled:hover {
    border-color: var(--pressed);
  }

  button[aria-pressed="true"] {
    border-color: var(--pressed);
    background: var(--pressed);
    color: var(--card);
  }

  svg {
    width: 1.25rem;
    fill: none;
    stroke: currentColor;
    stroke-width: 1.8;
    stroke-linejoin: round;
  }

  .down svg {
    rotate: 180deg;
  }
</style>
