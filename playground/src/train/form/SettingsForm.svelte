<script lang="ts">
  import { route } from "../../shell/route.svelte.ts";
  import type { Settings } from "../settings.svelte.ts";
  import { STAGES } from "../stages.ts";
  import DataChoice from "./DataChoice.svelte";
  import Field from "./Field.svelte";
  import { type FieldInfo, problemWith, withLabels } from "./fields.ts";
  import ModelChoice from "./ModelChoice.svelte";

  const { form, started }: { form: Settings; started: boolean } = $props();

  const fields = $derived(form.fields);
  const plainKeys = $derived([...(form.hasOwnData ? ["chat"] : []), ...STAGES[form.task].plain]);
  const plain = $derived(plainKeys.flatMap((key) => fields.filter((field) => field.key === key)));
  const folded = $derived(fields.filter((field) => !plain.includes(field)));
  const groups = $derived([...new Set(folded.map(({ group }) => group))]);
  /** Hidden settings survive a reset, since the visitor could not set them again. */
  const hidden = $derived(
    Object.entries(route.params).filter(
      ([key]) => !route.shows(key) || (!route.shows("more") && folded.some((field) => field.key === key)),
    ),
  );
  let unfolded = $state(false);
  let copied = $state<string>();

  function choicesOf({ kind, choices, default: fallback }: FieldInfo): Record<string, string> | undefined {
    const named =
      kind === "boolean"
        ? { false: "No", true: "Yes" }
        : choices && Object.fromEntries(choices.map((choice) => [choice, choice]));
    return named && (fallback === undefined ? { "": "Default", ...named } : named);
  }

  /** The default size depends on the adapter, so the link names it. */
  async function copyLink(): Promise<void> {
    route.set({ seed: form.value("seed"), ...(form.origin === "random" && { model: form.model }) });
    const { href } = location;
    await navigator.clipboard?.writeText(href).then(
      () => (copied = href),
      () => {},
    );
  }
</script>

{#snippet field(info: FieldInfo, help: string)}
  {const value = $derived(form.value(info.key))}
  <Field
    name={info.key}
    label={info.label}
    {value}
    choices={choicesOf(info)}
    placeholder={info.default === undefined ? "Not set" : String(info.default)}
    help={withLabels(help)}
    problem={problemWith(info.key, value)}
  />
{/snippet}

<section class="card" aria-labelledby="settings">
  <div>
    <h2 id="settings">Settings</h2>
    {#if started}
      <p class="hint">Changes apply to the next new run.</p>
    {/if}
  </div>
  <ModelChoice {form} />
  <DataChoice {form} />
  {#each plain as info (info.key)}
    {@render field(info, info.help.split(". ")[0])}
  {/each}
  {#if route.shows("more")}
    <details bind:open={unfolded}>
      <summary>More settings</summary>
      {#each unfolded ? groups : [] as group (group)}
        <fieldset class="stack">
          <legend>{group}</legend>
          {#each folded.filter((info) => info.group === group) as info (info.key)}
            {@render field(info, info.help)}
          {/each}
        </fieldset>
      {/each}
    </details>
  {/if}
  {#if route.shows("link")}
    <p class="row">
      <button type="button" onclick={copyLink}>
        {route.params && copied === location.href ? "Copied" : "Copy link"}
      </button>
      <a class="hint" href={route.to("train", { ...Object.fromEntries(hidden), stage: form.task })}
        >Reset the settings</a
      >
    </p>
  {/if}
</section>

<style>
  fieldset {
    min-width: 0;
    margin-top: 1.25rem;
    padding: 0.5rem 0 0;
    border: 0;
    border-top: 1px solid var(--line);
  }

  legend {
    padding: 0 0.5rem 0 0;
    font-size: 0.9rem;
    font-weight: 600;
  }

  .row {
    justify-content: space-between;
  }
</style>
