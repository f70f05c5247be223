<script lang="ts">
  import { Action } from "../../ui/action.svelte.ts";
  import { paint } from "../../ui/Heatmap.svelte";
  import { worker } from "../../worker/client.ts";
  import { alignmentOf } from "./alignment.ts";
  import { type Clip, clips } from "./clips.svelte.ts";
  import type { Hearing } from "./jobs.ts";
  import { MEL, STAGES } from "./sound.ts";
  import { training } from "./training.svelte.ts";

  const { clip }: { clip: Clip } = $props();

  const listening = new Action();
  let latest = $state.raw<Hearing & { clip: Clip; step: number }>();
  const heard = $derived(latest?.clip === clip ? latest : undefined);
  const alignment = $derived(heard && alignmentOf(heard));

  /** The clip is filled up to whole frames of the encoder, so that the two pictures line up. */
  const columns = $derived(Math.ceil(clip.features.length / MEL.mels / 2 ** STAGES) * 2 ** STAGES);
  /** High notes on top. Only what is louder than its band's mean gets colour. */
  const spectrogram = $derived(
    Float32Array.from({ length: MEL.mels * columns }, (_, at) => {
      const [band, frame] = [MEL.mels - 1 - Math.floor(at / columns), at % columns];
      return Math.max(0, Math.min(2.5, clip.features[frame * MEL.mels + band] ?? 0));
    }),
  );

  $effect(() => {
    const [asked, { checkpoint }] = [clip, training];
    if (!checkpoint) return;
    listening.run(async (signal) => {
      const hearing = await worker.ask("hear", [asked.features], signal);
      // On a slow adapter the next checkpoint may have come already, and this answer is still worth showing.
      if (asked === clip) latest = { ...hearing, clip: asked, step: checkpoint.step };
    });
    return () => listening.stop();
  });
</script>

<label class="field">
  The clip to look at
  <select bind:value={() => clips.all.indexOf(clip), (place) => (clips.chosen = clips.all[place])}>
    {#each clips.all as other, place (other)}
      <option value={place}>{other.name}: {other.text.trim() || "no text"}</option>
    {/each}
  </select>
</label>
<figure>
  <figcaption>Spectrogram</figcaption>
  <div class="axis ends" aria-hidden="true"><span>{MEL.sampleRate / 2000} kHz</span><span>0</span></div>
  <div class="picture sound" role="img" aria-label="Spectrogram of {clip.name}">
    <canvas {@attach (canvas) => paint(canvas, spectrogram, columns)}></canvas>
  </div>
  <div class="axis time" aria-hidden="true"><span>0</span><span>{(columns * MEL.hop) / MEL.sampleRate} s</span></div>
</figure>
{#if heard && alignment}
  {const { rows, chances, path } = $derived(alignment)}
  <figure>
    <figcaption>CTC alignment, after step {heard.step}</figcaption>
    <div class="axis pieces" aria-hidden="true">
      {#each rows as row, place (place)}
        <span>{row}</span>
      {/each}
    </div>
    <div class="picture" role="img" aria-label="The chance of {rows.join(", ")} in each of {path.length} frames">
      <canvas {@attach (canvas) => paint(canvas, chances, path.length, 1)}></canvas>
    </div>
  </figure>
{/if}
<div aria-live={training.action.busy ? "off" : "polite"}>
  {#if listening.problem}
    <p class="problem">{listening.problem}</p>
  {:else if heard && alignment}
    <dl>
      <dt class="hint">Likeliest path</dt>
      <dd><code>{alignment.path.map((piece) => piece ?? "-").join(" ")}</code></dd>
      {#each [
        ["CTC", heard.ctc],
        ["TDT", heard.tdt],
      ] as [head, text] (head)}
        <dt class="hint">{head} writes</dt>
        <dd class={text ? "text" : "hint"}>{text || "nothing"}</dd>
      {/each}
    </dl>
  {:else}
    <p class="hint">
      {listening.busy ? "Listening…" : "Once it trains, the alignment and both transcripts appear here."}
    </p>
  {/if}
</div>

<style>
  figure,
  dl {
    display: grid;
    grid-template-columns: clamp(3.6rem, 14vw, 6rem) minmax(0, 1fr);
    gap: 0.25rem 0.5rem;
  }

  figcaption {
    grid-column: 2;
    font-size: 0.9rem;
    font-weight: 600;
  }

  .axis {
    display: flex;
    grid-column: 1;
    flex-direction: column;
    justify-content: space-between;
    color: var(--muted);
    font: 0.75rem / 1.4rem var(--mono);
    text-align: right;
  }

  .pieces span {
    overflow: hidden;
    text-overflow: ellipsis;
    white-space: pre;
  }

  .time {
    grid-column: 2;
    flex-direction: row;
  }

  .picture {
    position: relative;
    outline: 1px solid var(--line);
  }

  .sound {
    height: 10rem;
  }

  canvas {
    position: absolute;
    width: 100%;
    height: 100%;
    image-rendering: pixelated;
  }

  dl {
    align-items: baseline;
    overflow-wrap: anywhere;
  }

  dt {
    line-height: 1.2;
    text-align: right;
    overflow-wrap: normal;
  }

  .text {
    font-weight: 600;
  }
</style>
