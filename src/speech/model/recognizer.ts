// A speech recogniser: the encoder, and two heads that turn its frames into subword tokens. The CTC head predicts a
// token or the blank for each frame independently. The token-and-duration transducer (TDT; Xu et al., 2023) also
// conditions on the tokens so far, through its prediction network, and predicts how many frames to advance.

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
import { keepAll } from "./dropout.ts";

/** The state of one LSTM layer. Both are [batch, width]. */
export type LstmState = readonly [hidden: Tensor, cell: Tensor];

export class Transducer extends Module {
  /** Projects the encoder's output to the joint network's width. */
  readonly encoderProjection: Linear;
  /** The prediction network's embedding. The blank's row is the start of the transcript, and stays zero. */
  readonly embedding: Tensor;
  readonly layers: readonly (readonly [input: Linear, recurrent: Linear])[];
  /** Projects the prediction network's output to the joint network's width. */
  readonly predictionProjection: Linear;
  /** The joint network's output layer: logits for the tokens, the blank and the durations. */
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
    this.encoderProjection = new Linear(device, encoderWidth, jointWidth);
    this.embedding = parameter(device, () => init((vocabSize + 1) * width, 0).fill(0, -width), [vocabSize + 1, width]);
    this.layers = Array.from({ length: predictorLayers }, () => [gates(), gates()]);
    this.predictionProjection = new Linear(device, width, jointWidth);
    this.joint = new Linear(device, jointWidth, vocabSize + 1 + durations.length);
  }

  /** The prediction network: u32 [batch, steps] to [batch, steps, joint width]. `after` has each layer's new state. */
  predict(ids: Tensor, before?: readonly LstmState[], drop = keepAll): { predicted: Tensor; after: LstmState[] } {
    const after: LstmState[] = [];
    const top = this.layers.reduce(
      (x, [input, { weight, bias }], layer) => {
        const { outputs, cell } = lstm(input.forward(x).add(bias as Tensor), weight, before?.[layer]);
        after.push([outputs, cell]);
        return drop(outputs, "predictor", layer);
      },
      embedding([this.embedding], ids, this.embedding.shape[0] - 1),
    );
    return { predicted: this.predictionProjection.forward(top), after };
  }

  /** The joint network, for decoding. Training never materialises all the logits: see `tdtLoss`. */
  logits(encoded: Tensor, predicted: Tensor): Tensor {
    return this.joint.forward(encoded.add(predicted).relu());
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
