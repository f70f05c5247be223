<script lang="ts">
  import { route } from "../../shell/route.svelte.ts";
  import { pipeline } from "../pipeline.svelte.ts";

  interface Props {
    /** Its name in the address, where a change goes. */
    name: string;
    label: string;
    value: string;
    /** Each value with its text. Without them, the value is typed. */
    choices?: Readonly<Record<string, string>>;
    /** What an empty field stands for. */
    placeholder?: string;
    help?: string;
    problem?: string;
  }

  const { name, label, value, choices, placeholder, help, problem }: Props = $props();

  const id = $props.id();
  const described = $derived(problem || help ? `${id}-help` : undefined);

  /** A link may give any value, and the list must not show another. */
  const listed = $derived(
    Object.hasOwn(choices ?? {}, value) ? { ...choices } : { ...choices, [value]: value || "Default" },
  );

  function change({ currentTarget }: { currentTarget: { value: string } }): void {
    pipeline.stages[pipeline.task].set({ [name]: currentTarget.value });
  }
</script>

{#if route.shows(name)}
  <div class="field">
    <label for={id}>{label}</label>
    {#if choices}
      <select {id} aria-describedby={described} aria-invalid={problem !== undefined} {value} onchange={change}>
        {#each Object.entries(listed) as [choice, text] (choice)}
          <option value={choice}>{text}</option>
        {/each}
      </select>
    {:else}
      <input
        {id}
        type="text"
        autocomplete="off"
        aria-describedby={described}
        aria-invalid={problem !== undefined}
        {value}
        {placeholder}
        oninput={change}
      >
    {/if}
    {#if described}
      <p id={described} class={["hint", { wrong: problem }]}>{problem ?? help}</p>
    {/if}
  </div>
{/if}

<style>
  input[aria-invalid="true"] {
    border-color: var(--danger);
  }

  .wrong {
    color: var(--danger);
    overflow-wrap: anywhere;
  }
</style>
