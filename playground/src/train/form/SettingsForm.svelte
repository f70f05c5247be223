<script lang="ts">
  import { route } from "../../shell/route.svelte.ts";
  import type { Stage } from "../stage.svelte.ts";
  import { STAGES } from "../stages.ts";
  import DataChoice from "./DataChoice.svelte";
  import { addressToShare } from "./experiments.ts";
  import Field from "./Field.svelte";
  import { type FieldInfo, fieldsOf, problemWith, withLabels } from "./fields.ts";
  import ModelChoice from "./ModelChoice.svelte";

  const { stage }: { stage: Stage } = $props();

  const { form } = $derived(stage);
  /** A setting that the address gives is shown even where it does not apply, so that it can be taken back. */
  const fields = $derived.by(() => {
    const applies: Record<string, boolean> = {
      trainVision: stage.dataKind?.readsImages === true,
      simpoGamma: form.params.lossType === "simpo",
    };
    return fieldsOf(form.task).filter(({ key }) => (applies[key] ?? true) || form.params[key]);
  });
  const plainKeys = $derived([...(form.hasOwnData ? ["chat"] : []), ...STAGES[form.task].plain]);
  const plain = $derived(plainKeys.flatMap((key) => fields.filter((field) => field.key === key)));
  const folded = $derived(fields.filter((field) => !plain.includes(field)));
  const groups = $derived([...new Set(folded.map(({ group }) => group))]);
  const changed = $derived(folded.filter(({ key }) => key in form.params && route.shows(key)));
  const hasFoldedMistake = $derived(changed.some(({ key }) => problemWith(key, form.params[key] ?? "")));
  /** Hidden settings survive a reset, since the visitor could not set them again. */
  const reset = $derived.by(() => {
    const isHidden = (key: string): boolean =>
      !route.shows(key === "letter" ? "rule" : key) ||
      (!route.shows("more") && folded.some((field) => field.key === key));
    const hidden = Object.fromEntries(Object.entries(form.params).filter(([key]) => isHidden(key)));
    return route.to("train", { ...hidden, ...form.at(hidden).choices });
  });
  let unfolded = $state(false);
  /** It is shown only for as long as it is this form's. */
  let shared = $state.raw<{ of: unknown; href: string; missing: string[]; isCopied: boolean }>();
  const link = $derived(shared?.of === form ? shared : undefined);

  $effect(() => {
    if (hasFoldedMistake) unfolded = true;
  });

  function choicesOf({ key, kind, choices, default: fallback }: FieldInfo): Record<string, string> | undefined {
    const named =
      kind === "boolean"
        ? { false: key === "chat" ? "Only for rows that are chats" : "No", true: "Yes" }
        : choices && Object.fromEntries(choices.map((choice) => [choice, choice]));
    return named && (fallback === undefined ? { "": "Default", ...named } : named);
  }

  async function copyLink(): Promise<void> {
    const [of, { params, missing }] = [form, addressToShare(form)];
    const { href } = new URL(route.to("train", params), location.href);
    const isCopied = await navigator.clipboard?.writeText(href).then(
      () => true,
      () => false,
    );
    shared = { of, href, missing, isCopied };
  }
</script>

{#snippet field(info: FieldInfo, help: string)}
  {const value = $derived(form.value(info))}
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
  <h2 id="settings">Settings</h2>
  <ModelChoice {stage} />
  <DataChoice {stage} />
  {#if form.reward}
    <Field
      name="reward"
      label="Reward"
      value={form.reward}
      choices={form.rewards}
      help={form.rewardCode ? "Its code is under the charts." : undefined}
    />
  {/if}
  {#each plain as info (info.key)}
    {@render field(info, info.help.split(". ")[0])}
  {/each}
  {#if route.shows("more")}
    <details bind:open={unfolded}>
      <summary>
        More settings
        {#if changed.length > 0 && !unfolded}
          <span class="hint">({changed.length} changed)</span>
        {/if}
      </summary>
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
      <button type="button" onclick={copyLink}>{link?.isCopied ? "Copied" : "Copy link"}</button>
      <a class="hint" href={reset}>Reset the settings</a>
    </p>
    {#if link}
      <div class="field">
        <input
          type="text"
          readonly
          aria-label="Link"
          value={link.href}
          onfocus={(event) => event.currentTarget.select()}
        >
        <p class="hint" role="status">
          {#if link.missing.length > 0}
            It has the settings, but cannot carry {link.missing.join(" or ")}. Whoever opens it must bring their own.
          {:else}
            It gives anyone this same experiment.
          {/if}
        </p>
      </div>
    {/if}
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
