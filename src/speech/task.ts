// Speech recognition: a weighted sum of the transducer's loss and the CTC loss, and the error rates of each head.

import { tensor, uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { MAX_BATCH_CELLS } from "../limits.ts";
import { bucketOf } from "../models/buckets.ts";
import { column } from "../models/packing.ts";
import { hash32 } from "../random.ts";
import type { Sums, Task } from "../trainers/task.ts";
import { specAugment } from "./audio/spec-augment.ts";
import { countErrors } from "./error-rates.ts";
import type { SpeechConfig } from "./model/config.ts";
import type { EncodeOptions } from "./model/conformer.ts";
import { type DropoutRates, dropoutWith, keepAll, NO_DROPOUT } from "./model/dropout.ts";
import { GreedyDecoder, type Head } from "./model/greedy.ts";
import { type EncoderInput, padFeatures, subsampledLength } from "./model/input.ts";
import type { Recognizer } from "./model/recognizer.ts";
import { ctcLoss, type Labels } from "./ops/ctc.ts";
import { tdtLoss } from "./ops/tdt.ts";
import type { Vocabulary } from "./tokenizer/vocabulary.ts";

export interface Utterance {
  /** [frames, mels] */
  readonly features: Float32Array;
  readonly text: string;
  readonly ids: Uint32Array;
}

type SpeechBatch = {
  input: EncoderInput;
  labels: Omit<Labels, "frames">;
  /** The prediction network's input: the blank, and then the targets. */
  history: Tensor;
  /** What turns the transducer's mean over clips into the mean that the model asks for. */
  tdtScale: Tensor;
  training: { dropoutKeys: Tensor; real: Tensor; plain: Tensor } | undefined;
};

export interface SpeechSettings extends Pick<EncodeOptions, "checkpoint"> {
  readonly dropout?: DropoutRates;
  readonly augments: boolean;
}

/** What each use of a row's key is for. */
const [MASKS, DROPOUT, PLAIN] = [0, 1, 2];

/** The main one first. */
export function headsOf(config: SpeechConfig): Head[] {
  return (["tdt", "ctc"] as const).filter((head) => config[head]);
}

function checkCells(rows: readonly Utterance[], { mel, stages }: SpeechConfig): void {
  const frames = Math.max(...rows.map(({ features }) => features.length / mel.mels));
  const labels = Math.max(...rows.map(({ ids }) => ids.length));
  if (rows.length * subsampledLength(frames, stages) * labels <= MAX_BATCH_CELLS) return;
  const seconds = Math.round((frames * mel.hop) / mel.sampleRate);
  throw new InputError(
    `A micro-batch of ${rows.length} x ${seconds} s with ${labels} tokens is too large for the transducer's loss.\n` +
      "Lower `batchSize` or `maxDuration`, or split the clips.",
  );
}

export function asrTask(
  config: SpeechConfig,
  vocabulary: Vocabulary,
  { augments, checkpoint, dropout = NO_DROPOUT }: SpeechSettings,
): Task<Utterance, Recognizer, SpeechBatch> {
  const { mel, masking, vocabSize: blank, tdt: transducer } = config;
  const ctcWeight = transducer ? config.ctc?.weight : undefined;
  const rates = headsOf(config).map((head, index) => ({ head, suffix: index > 0 ? `_${head}` : "" }));
  return {
    tokens: ({ features, ids }) => ({ total: features.length / mel.mels, targets: ids.length }),

    batch(device, rows, { model, keys, isPadding, targetsPerRow = 1 }) {
      if (transducer) checkCells(rows, config);
      const longest = bucketOf(Math.max(...rows.map(({ ids }) => ids.length)), 2);
      const table = (start: number[]): Tensor => {
        const width = start.length + longest;
        const values = new Uint32Array(rows.length * width);
        for (const [row, { ids }] of rows.entries()) values.set([...start, ...ids], row * width);
        return uploaded(device, values, [rows.length, width]);
      };
      const perRow = (value: (row: number) => number): Tensor => column(device, Uint32Array.from(rows.keys(), value));
      const keyOf = (row: number, use: number): number => hash32(keys?.[row] ?? 0, use);
      return {
        input: padFeatures(
          model,
          rows.map(({ features }) => features),
          (copy, row) => keys && augments && specAugment(copy, mel.mels, masking, keyOf(row, MASKS)),
        ),
        labels: { targets: table([]), lengths: perRow((row) => rows[row].ids.length) },
        history: table([blank]),
        tdtScale: tensor(device, [transducer?.perToken && targetsPerRow > 0 ? 1 / targetsPerRow : 1], []),
        training: keys && {
          dropoutKeys: perRow((row) => keyOf(row, DROPOUT)),
          real: tensor(device, [isPadding ? 0 : 1], []),
          plain: perRow((row) => Number(keyOf(row, PLAIN) < (transducer?.omega ?? 0) * 2 ** 32)),
        },
      };
    },

    loss({ encoder, ctc, tdt }, { input, history, tdtScale, training, ...batch }): Sums {
      const drop = training ? dropoutWith(dropout, training.dropoutKeys) : keepAll;
      const encoded = encoder.forward(input, { checkpoint, training, drop });
      const labels = { ...batch.labels, frames: input.lengths[config.stages] };
      const ctcSum = ctc && ctcLoss(ctc.forward(encoded), labels).sum();
      if (!tdt) return { loss: ctcSum as Tensor };
      const joint = { weight: tdt.joint.weight, bias: tdt.joint.bias as Tensor };
      const [projected, { predicted }] = [
        tdt.encoderProjection.forward(encoded),
        tdt.predict(history, undefined, drop),
      ];
      const losses = tdtLoss(projected, predicted, joint, labels, {
        ...tdt.config,
        plain: training?.plain,
        drop: (hidden, chunk) => drop(hidden, "joint", chunk),
      });
      const tdtSum = losses.sum().mul(tdtScale);
      if (!ctcSum || ctcWeight === undefined) return { loss: tdtSum };
      return { loss: tdtSum.mul(1 - ctcWeight).add(ctcSum.mul(ctcWeight)), rnnt_loss: tdtSum, ctc_loss: ctcSum };
    },

    hostMetrics: {
      names: rates.flatMap(({ suffix }) => [`wer${suffix}`, `cer${suffix}`]),
      async count(model, rows) {
        const decoder = greedyDecoderOf(model);
        const encoded = await decoder.encode(rows.map(({ features }) => features));
        const references = rows.map(({ text }) => vocabulary.normalize(text));
        const counts: Record<string, [number, number]> = {};
        for (const { head, suffix } of rates) {
          const hypotheses = (await decoder.decode(encoded, head)).map((ids) => vocabulary.decode(ids));
          const errors = references.map((text, row) => countErrors(text, hypotheses[row]));
          counts[`wer${suffix}`] = sumOfPairs(errors.map(({ words }) => words));
          counts[`cer${suffix}`] = sumOfPairs(errors.map(({ characters }) => characters));
        }
        return counts;
      },
    },
  };
}

function sumOfPairs(pairs: readonly [number, number][]): [number, number] {
  return pairs.reduce(([a, b], [c, d]) => [a + c, b + d], [0, 0]);
}

const decoders = new WeakMap<Recognizer, GreedyDecoder>();

/** One for each model, so that its programs are compiled once. They last as long as the device. */
export function greedyDecoderOf(model: Recognizer): GreedyDecoder {
  const decoder = decoders.get(model) ?? new GreedyDecoder(model);
  decoders.set(model, decoder);
  return decoder;
}
