// Speech recognition: a weighted sum of the transducer's loss and the CTC loss, and the error rates of each head.

import { tensor, uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { MAX_BATCH_CELLS } from "../limits.ts";
import { bucketOf } from "../models/buckets.ts";
import { column } from "../models/packing.ts";
import { hash32 } from "../random.ts";
import type { Judge, Task } from "../trainers/task.ts";
import { specAugment } from "./audio/spec-augment.ts";
import { countErrors } from "./error-rates.ts";
import type { SpeechConfig } from "./model/config.ts";
import type { EncodeOptions } from "./model/conformer.ts";
import { GreedyDecoder, type Head } from "./model/greedy.ts";
import { afterStages, packSound, type Sound } from "./model/input.ts";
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
  sound: Sound;
  labels: Omit<Labels, "frames">;
  /** The predictor's input: the blank, and then the targets. */
  history: Tensor;
  /** What turns the transducer's mean over clips into the mean that the model asks for. */
  tdtScale: Tensor;
  training: { dropoutKeys: Tensor; real: Tensor; plain: Tensor } | undefined;
};

export interface SpeechSettings extends Pick<EncodeOptions, "dropout" | "checkpoint"> {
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
  if (rows.length * afterStages(frames, stages) * labels <= MAX_BATCH_CELLS) return;
  const seconds = Math.round((frames * mel.hop) / mel.sampleRate);
  throw new InputError(
    `A micro-batch of ${rows.length} x ${seconds} s with ${labels} pieces is too large for the transducer's loss.\n` +
      "Lower `batchSize` or `maxDuration`, or cut the clips up.",
  );
}

export function asrTask(
  config: SpeechConfig,
  vocabulary: Vocabulary,
  { augments, ...forward }: SpeechSettings,
): Task<Utterance, SpeechBatch, Recognizer> {
  const { mel, masking, vocabSize: blank, tdt: transducer } = config;
  const ctcWeight = transducer ? config.ctc?.weight : undefined;
  const rates = headsOf(config).map((head, index) => ({ head, suffix: index > 0 ? `_${head}` : "" }));
  return {
    metrics: ctcWeight === undefined ? ["loss"] : ["loss", "rnnt_loss", "ctc_loss"],
    rates: rates.flatMap(({ suffix }) => [`wer${suffix}`, `cer${suffix}`]),

    measure: ({ features, ids }) => ({ tokens: features.length / mel.mels, scored: ids.length, weight: 1 }),

    marked: ({ ids }) => ({ transcript: { ids, lossMask: new Uint8Array(ids.length).fill(1) } }),

    batch(model, rows, { rowKeys, isFiller, scoredPerRow = 1 }) {
      if (transducer) checkCells(rows, config);
      const { device } = model;
      const longest = bucketOf(Math.max(...rows.map(({ ids }) => ids.length)), 2);
      const table = (start: number[]): Tensor => {
        const width = start.length + longest;
        const values = new Uint32Array(rows.length * width);
        for (const [row, { ids }] of rows.entries()) values.set([...start, ...ids], row * width);
        return uploaded(device, values, [rows.length, width]);
      };
      const perRow = (value: (row: number) => number): Tensor => column(device, Uint32Array.from(rows.keys(), value));
      const keyOf = (row: number, use: number): number => hash32(rowKeys?.[row] ?? 0, use);
      return {
        sound: packSound(
          model,
          rows.map(({ features }) => features),
          (copy, row) => rowKeys && augments && specAugment(copy, mel.mels, masking, keyOf(row, MASKS)),
        ),
        labels: { targets: table([]), lengths: perRow((row) => rows[row].ids.length) },
        history: table([blank]),
        tdtScale: tensor(device, [transducer?.perToken && scoredPerRow > 0 ? 1 / scoredPerRow : 1], []),
        training: rowKeys && {
          dropoutKeys: perRow((row) => keyOf(row, DROPOUT)),
          real: tensor(device, [isFiller ? 0 : 1], []),
          plain: perRow((row) => Number(keyOf(row, PLAIN) < (transducer?.omega ?? 0) * 2 ** 32)),
        },
      };
    },

    sums({ encoder, ctc, tdt }, { sound, history, tdtScale, training, ...batch }): Record<string, Tensor> {
      const encoded = encoder.forward(sound, { ...forward, training });
      const labels = { ...batch.labels, frames: sound.lengths[config.stages] };
      const ctcSum = ctc && ctcLoss(ctc.forward(encoded), labels).sum();
      if (!tdt) return { loss: ctcSum as Tensor };
      const joint = { weight: tdt.joint.weight, bias: tdt.joint.bias as Tensor };
      const [heard, { predicted }] = [tdt.heard.forward(encoded), tdt.predict(history)];
      const losses = tdtLoss(heard, predicted, joint, labels, { ...tdt.config, plain: training?.plain });
      const tdtSum = losses.sum().mul(tdtScale);
      if (!ctcSum || ctcWeight === undefined) return { loss: tdtSum };
      return { loss: tdtSum.mul(1 - ctcWeight).add(ctcSum.mul(ctcWeight)), rnnt_loss: tdtSum, ctc_loss: ctcSum };
    },

    judge(model): Judge<Utterance> {
      const decoder = new GreedyDecoder(model);
      return {
        async count(rows) {
          const heard = await decoder.listen(rows.map(({ features }) => features));
          const said = rows.map(({ text }) => vocabulary.normalize(text));
          const counts: Record<string, [number, number][]> = {};
          for (const { head, suffix } of rates) {
            const texts = (await decoder.decode(heard, head)).map((ids) => vocabulary.decode(ids));
            const errors = said.map((text, row) => countErrors(text, texts[row]));
            counts[`wer${suffix}`] = errors.map(({ words }) => words);
            counts[`cer${suffix}`] = errors.map(({ letters }) => letters);
          }
          return counts;
        },
        dispose: () => decoder.dispose(),
      };
    },
  };
}
