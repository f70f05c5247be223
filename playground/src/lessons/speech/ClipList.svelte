<script lang="ts">
  import { onDestroy, tick } from "svelte";
  import { Action } from "../../ui/action.svelte.ts";
  import { type Clip, clips } from "./clips.svelte.ts";
  import { MEL, MOST_SECONDS, play } from "./sound.ts";

  const STATUS = {
    closed: "Or drop sound files on this page.",
    asking: "Waiting for the microphone. The browser may ask you first.",
    recording: `Recording, for up to ${MOST_SECONDS} seconds. Say a few words.`,
  };

  const playback = new Action();
  const hasTunes = $derived(clips.all.some(({ synthetic }) => synthetic));
  const problem = $derived(clips.problem ?? playback.problem);
  let playing = $state.raw<Clip>();
  let list = $state<HTMLElement>();
  let recordButton = $state<HTMLElement>();

  function toggle(clip: Clip): void {
    if (playback.busy && playing === clip) playback.stop();
    else playback.run((signal) => play(clip.samples, signal));
    playing = clip;
  }

  async function record(): Promise<void> {
    if (clips.microphone !== "closed") return clips.endTake();
    const before = clips.all.at(-1);
    playback.stop();
    await clips.record();
    await tick();
    if (clips.all.at(-1) !== before) list?.querySelector<HTMLElement>("li:last-child input")?.focus();
  }

  /** The focus goes to a neighbour, since its button is gone. */
  async function remove(clip: Clip, place: number): Promise<void> {
    if (playing === clip) playback.stop();
    clips.remove((other) => other === clip);
    await tick();
    const row = list?.children[Math.min(place, clips.all.length - 1)];
    (row?.querySelector("button") ?? recordButton)?.focus();
  }

  function pick({ currentTarget: input }: { currentTarget: HTMLInputElement }): void {
    clips.addFiles([...(input.files ?? [])]);
    input.value = ""; // So that the same file can be picked again.
  }

  function drag(event: DragEvent): void {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") clips.addFiles([...event.dataTransfer.files]);
  }

  onDestroy(() => {
    clips.endTake();
    playback.stop();
  });
</script>

<svelte:window ondragover={drag} ondrop={drag} />

<fieldset class="card" aria-label="Clips">
  <ul bind:this={list}>
    {#each clips.all as clip, place (clip)}
      {const verb = $derived(playback.busy && playing === clip ? "Stop" : "Play")}
      <li>
        <p>{clip.name} <span class="hint">{(clip.samples.length / MEL.sampleRate).toFixed(1)}&nbsp;s</span></p>
        <input
          type="text"
          aria-label="Text of {clip.name}"
          placeholder="Not trained on"
          maxlength="200"
          autocapitalize="off"
          bind:value={clip.text}
        >
        <button type="button" aria-label="{verb} {clip.name}" onclick={() => toggle(clip)}>{verb}</button>
        <button type="button" aria-label="Remove {clip.name}" onclick={() => remove(clip, place)}>Remove</button>
      </li>
    {/each}
  </ul>
  <div class="row">
    <button type="button" class="primary" bind:this={recordButton} onclick={record}>
      {clips.microphone === "closed" ? "Record a clip" : "Stop recording"}
    </button>
    <label class="file-button">Add sound files<input type="file" accept="audio/*" multiple onchange={pick}></label>
    <button type="button" onclick={() => (hasTunes ? clips.remove(({ synthetic }) => synthetic) : clips.addTunes())}>
      {hasTunes ? "Remove the tunes" : "Add the synthetic tunes"}
    </button>
  </div>
  <p class={["hint", clips.microphone]} role="status">{STATUS[clips.microphone]}</p>
  {#if problem}
    <p class="problem" role="alert">{problem}</p>
  {/if}
</fieldset>

<style>
  fieldset {
    min-width: 0;
    gap: 0.75rem;
  }

  ul {
    display: grid;
    gap: 0.5rem;
    padding: 0;
  }

  li {
    display: grid;
    grid-template-columns: minmax(0, 1fr) 3.5rem auto;
    align-items: center;
    gap: 0.1rem 0.5rem;
    font-size: 0.9rem;
  }

  ::placeholder {
    color: var(--muted);
  }

  li p {
    grid-column: 1 / -1;
    overflow-wrap: anywhere;
  }

  li button {
    padding: 0 0.5rem;
  }

  .recording {
    color: var(--danger);
    font-weight: 600;
  }

  @media (min-width: 40rem) {
    li {
      grid-template-columns: 11rem minmax(0, 1fr) 4rem 5.5rem;
    }

    li p {
      grid-column: auto;
    }
  }
</style>
