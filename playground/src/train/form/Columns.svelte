<script lang="ts">
  import { RUN_SCHEMA } from "../../../../src/runs/index.ts";
  import type { Stage } from "../stage.svelte.ts";
  import { STAGES } from "../stages.ts";
  import { textOf } from "./fields.ts";

  const { stage, columns }: { stage: Stage; columns: readonly string[] } = $props();

  const LEFT_OUT = "none";

  const roles = $derived({ "": "By its name", ...STAGES[stage.task].columns, [LEFT_OUT]: "Leave out" });
  /** The `columns` setting: "prompt=query" gives a column a role, and "notes=none" leaves one out. */
  const pairs = $derived(Object.entries(RUN_SCHEMA.shape.columns.safeParse(stage.params.columns).data ?? {}));

  function roleOf(column: string): string {
    const [ours, theirs] = pairs.find((pair) => pair[pair[1] === LEFT_OUT ? 0 : 1] === column) ?? [""];
    return theirs === LEFT_OUT ? LEFT_OUT : ours;
  }

  function choose(chosen: string, role: string): void {
    const others = columns.filter((column) => column !== chosen).map((column) => [column, roleOf(column)]);
    // A role that another column had is taken from it, since the later pair wins.
    const picked = [...others, [chosen, role]].filter(([, role]) => role);
    const mapping = picked.map(([column, role]) => (role === LEFT_OUT ? [column, role] : [role, column]));
    stage.set({ columns: textOf(Object.fromEntries(mapping)) || undefined });
  }
</script>

<fieldset>
  <legend>Its columns</legend>
  {#each columns as column (column)}
    {const role = $derived(roleOf(column))}
    <label>
      <span class="note">{column}</span>
      <select aria-label="Column {column}" value={role} onchange={(event) => choose(column, event.currentTarget.value)}>
        {#each Object.entries(role in roles ? roles : { ...roles, [role]: role }) as [value, text] (value)}
          <option {value}>{text}</option>
        {/each}
      </select>
    </label>
  {/each}
</fieldset>

<style>
  fieldset {
    display: grid;
    gap: 0.35rem;
    min-width: 0;
    padding: 0;
    border: 0;
    font-size: 0.9rem;
  }

  legend {
    margin-bottom: 0.25rem;
    padding: 0;
  }

  label {
    display: grid;
    grid-template-columns: minmax(0, 1fr) minmax(0, 1.4fr);
    align-items: center;
    gap: 0.75rem;
  }

  span {
    font-family: var(--mono);
    font-size: 0.8rem;
  }
</style>
