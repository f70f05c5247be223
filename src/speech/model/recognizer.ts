// A speech recogniser: the encoder, and two ways from its frames to text. The CTC head names a piece, or the blank, for
// each frame alone. The transducer (TDT) also knows the text so far, and says how many frames to move on.

import { embedding } from "../../autograd/ops/vocabulary.ts";
import { parameter } from "../../autograd/parameters.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { nextSeed, normal, seedLayers } from "../../nn/init.ts";
import { Linear } from "../../nn/layers.ts";
import { Module } from "../../nn/module.ts";
import { lstm } from "../ops/lstm.ts";
import type { SpeechConfig, TdtConfig } from "./config.ts";
import { Conformer } from "./conformer.ts";

/** What one layer of the predictor remembers. Both are [clips, width]. */
export type Memory = readonly [hidden: Tensor, cell: Tensor];

export class Transducer extends Module {
  /** From the encoder's width to the joint's. */
  readonly heard: Linear;
  /** The blank's row stands for the start of the text, and stays zero. */
  readonly table: Tensor;
  readonly layers: readonly (readonly [input: Linear, recurrent: Linear])[];
  readonly predicted: Linear;
  /** The logits of the pieces, the blank and the durations. */
  readonly joint: Linear;

  constructor(
    device: Device,
    { width: encoderWidth, vocabSize }: SpeechConfig,
    readonly config: TdtConfig,
  ) {
    super();
    const { predictorWidth: width, predictorLayers, jointWidth, durations } = config;
    const init = normal(1, nextSeed(device));
    const gates = (): Linear => new Linear(device, width, 4 * width);
    this.heard = new Linear(device, encoderWidth, jointWidth);
    this.table = parameter(device, () => init((vocabSize + 1) * width, 0).fill(0, -width), [vocabSize + 1, width]);
    this.layers = Array.from({ length: predictorLayers }, () => [gates(), gates()]);
    this.predicted = new Linear(device, width, jointWidth);
    this.joint = new Linear(device, jointWidth, vocabSize + 1 + durations.length);
  }

  /** From u32 [clips, steps] to [clips, steps, joint width]. `after` is each layer's outputs and last cell. */
  predict(ids: Tensor, before?: readonly Memory[]): { predicted: Tensor; after: Memory[] } {
    const after: Memory[] = [];
    const top = this.layers.reduce(
      (x, [input, { weight, bias }], layer) => {
        const { outputs, cell } = lstm(input.forward(x).add(bias as Tensor), weight, before?.[layer]);
        after.push([outputs, cell]);
        return outputs;
      },
      embedding([this.table], ids, this.table.shape[0] - 1),
    );
    return { predicted: this.predicted.forward(top), after };
  }

  /** For a few frames only. Training never holds all the logits: see `tdtLoss`. */
  logits(heard: Tensor, predicted: Tensor): Tensor {
    return this.joint.forward(heard.add(predicted).relu());
  }
}

export class Recognizer extends Module {
  readonly encoder: Conformer;
  readonly ctc?: Linear;
  readonly tdt?: Transducer;

  constructor(
    readonly device: Device,
    readonly config: SpeechConfig,
    seed = 0,
  ) {
    super();
    seedLayers(device, seed);
    this.encoder = new Conformer(device, config);
    if (config.ctc) this.ctc = new Linear(device, config.width, config.vocabSize + 1);
    if (config.tdt) this.tdt = new Transducer(device, config, config.tdt);
  }
}
