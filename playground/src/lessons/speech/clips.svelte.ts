// The lesson's clips. They outlive the view, and are stored nowhere, so the page asks before it is closed on them.

import { logMel } from "../../../../src/speech/index.ts";
import { messageOf } from "../../ui/format.ts";
import { decode, MEL, record, trimmed, withHiss } from "./sound.ts";
import { sing, TUNES, UNSEEN_TUNE } from "./tunes.ts";

const MOST_CLIPS = 24;
const FULL = `The lesson holds ${MOST_CLIPS} clips. Remove some first.`;

export class Clip {
  /** Without one, the clip is not trained on. */
  text = $state("");
  readonly samples: Float32Array;
  /** [frames, mels] */
  readonly features: Float32Array;

  constructor(
    readonly name: string,
    sound: Float32Array,
    readonly synthetic = false,
  ) {
    this.samples = withHiss(sound);
    this.features = logMel(this.samples, MEL);
  }
}

class Clips {
  all = $state.raw<readonly Clip[]>([]);
  microphone = $state<"closed" | "asking" | "recording">("closed");
  problem = $state<string>();
  #chosen = $state.raw<Clip>();
  #take: AbortController | undefined;
  #takes = 0;

  constructor() {
    this.addTunes();
    addEventListener("beforeunload", (event) => {
      if (this.all.some(({ synthetic }) => !synthetic)) event.preventDefault();
    });
  }

  /** The one that is shown. */
  get chosen(): Clip | undefined {
    return this.all.find((clip) => clip === this.#chosen) ?? this.all[0];
  }

  set chosen(clip: Clip | undefined) {
    this.#chosen = clip;
  }

  get labelled(): Clip[] {
    return this.all.filter(({ text }) => text.trim());
  }

  addTunes(): void {
    const tunes = [...TUNES, UNSEEN_TUNE].map((tune, index) => {
      const clip = new Clip(`Synthetic tune ${index + 1}`, sing(tune, MEL.sampleRate), true);
      if (tune !== UNSEEN_TUNE) clip.text = tune;
      return clip;
    });
    if (this.all.length + tunes.length > MOST_CLIPS) this.problem = FULL;
    else this.all = [...tunes, ...this.all];
  }

  remove(isUnwanted: (clip: Clip) => boolean): void {
    [this.all, this.problem] = [this.all.filter((clip) => !isUnwanted(clip)), undefined];
  }

  /** One that cannot be used is named, and the others are still added. */
  async addFiles(files: readonly File[]): Promise<void> {
    const problems: string[] = [];
    for (const file of files) {
      const problem = await this.#add(file.name, file);
      if (problem) problems.push(problem);
      if (problem === FULL) break;
    }
    this.problem = problems.slice(-5).join("\n") || undefined;
  }

  async record(): Promise<void> {
    if (this.microphone !== "closed") return;
    this.problem = this.all.length >= MOST_CLIPS ? FULL : undefined;
    if (this.problem) return;
    [this.#take, this.microphone] = [new AbortController(), "asking"];
    try {
      const sound = await record(this.#take.signal, () => (this.microphone = "recording"));
      if (sound) this.problem = await this.#add(`Recording ${++this.#takes}`, sound, true);
    } catch (error) {
      this.problem = messageOf(error);
    } finally {
      this.microphone = "closed";
    }
  }

  /** What was recorded so far becomes a clip. */
  endTake(): void {
    this.#take?.abort();
  }

  /** Resolves to the problem, if there is one. */
  async #add(name: string, sound: Blob, isTake = false): Promise<string | undefined> {
    try {
      const samples = await decode(sound, isTake);
      const clip = new Clip(name, isTake ? trimmed(samples) : samples);
      if (this.all.length >= MOST_CLIPS && !isTake) return FULL;
      [this.all, this.#chosen] = [[...this.all, clip], clip];
      return undefined;
    } catch (error) {
      return `${name} ${messageOf(error)}`;
    }
  }
}

export const clips = new Clips();
