// The lesson's run. It outlives the view, so training goes on while the visitor looks elsewhere.

import type { TrainOptions } from "../../../../src/runs/index.ts";
import { writeWav } from "../../../../src/speech/index.ts";
import { withLabels } from "../../train/form/fields.ts";
import { RunView } from "../../train/run-view.svelte.ts";
import { keepAwake } from "../../train/wake-lock.ts";
import { Action } from "../../ui/action.svelte.ts";
import { messageOf } from "../../ui/format.ts";
import { worker } from "../../worker/client.ts";
import type { Clip } from "./clips.svelte.ts";
import { MEL, PRESET } from "./sound.ts";

const MANIFEST = "clips.jsonl";
/** For learning a few clips by heart, and quickly: a high rate, and no masks. */
const SETTINGS: TrainOptions = { lr: 3e-3, batchSize: 8, specAugment: false, tune: "off" };

class Training extends RunView {
  /** What the visitor typed. Null is an emptied field. */
  typedSteps = $state<number | null>();
  /** The weights that the worker listens with: a new object for each. */
  checkpoint = $state.raw<{ step: number }>();
  ending = $state<string>();
  readonly action = new Action();

  /** From random weights. The model before it stays until this one has a checkpoint. */
  begin(clips: readonly Clip[], maxSteps: number): void {
    const sounds = clips.map(
      ({ samples }, index) => new File([writeWav(samples, MEL.sampleRate) as BlobPart], `${index}.wav`),
    );
    const rows = clips.map(({ text }, index) => JSON.stringify({ audio_filepath: sounds[index].name, text }));
    const options: TrainOptions = {
      ...{ task: "asr", model: PRESET, trainData: [new File([rows.join("\n")], MANIFEST), ...sounds] },
      ...{
        ...SETTINGS,
        maxSteps,
        logEvery: Math.ceil(maxSteps / 200),
        saveEvery: Math.max(10, Math.ceil(maxSteps / 30)),
      },
    };
    // The visitor knows clips by their names, and never saw the manifest.
    const retold = (message: string): string =>
      withLabels(message).replace(/clips\.jsonl, line (\d+)/g, (_, line: string) => clips[Number(line) - 1].name);

    [this.step, this.totalSteps, this.notes, this.pace, this.ending] = [0, undefined, [], undefined, undefined];
    this.rewind(0, []);
    this.action.run(async (signal) => {
      const letSleep = keepAwake();
      try {
        for await (const event of worker.follow("trainOnClips", [options], signal)) {
          this.fold(event.type === "note" ? { ...event, message: retold(event.message) } : event);
          if (event.type === "checkpoint") this.checkpoint = { step: event.step };
          if (event.type === "end") this.ending = event.status === "cancelled" ? "Stopped" : "Finished";
        }
      } catch (cause) {
        throw new Error(retold(messageOf(cause)), { cause });
      } finally {
        letSleep();
        this.draw();
      }
    });
  }
}

export const training = new Training();
