// What a run records of its model, so that it never resumes with another. The descriptions here are stored formats:
// their keys, their order and their values are those of format 1, whatever the configs come to call them. A new setting
// may be added only where it is left out (undefined) for every model that format 1 could load.

import { Checksum } from "../io/checksum.ts";
import type { ModelConfig } from "../models/config.ts";
import type { RopeConfig, StackConfig } from "../models/stack-config.ts";
import type { VisionConfig } from "../models/vision.ts";
import { configOf, type ModelSource } from "./model-source.ts";
import { markWeights } from "./weights.ts";

/** Covers the architecture, the tokenizer and the start of each weight. */
export async function fingerprintOf(source: ModelSource): Promise<string> {
  const checksum = new Checksum().update(JSON.stringify(describeDecoder(configOf(source))));
  checksum.update(source.tokenizer?.files["tokenizer.json"] ?? "");
  return (await markWeights(checksum, [source.weights, source.adapterWeights])).hex();
}

export function describeDecoder(config: ModelConfig): object {
  const { local, vision, deltaNet } = config;
  return {
    naming: config.names.scheme,
    vocabSize: config.vocabSize,
    width: config.width,
    layers: config.layers,
    heads: config.heads,
    kvHeads: config.kvHeads,
    headWidth: config.headWidth,
    hidden: config.hidden,
    activation: config.activation,
    gatedMlp: config.gatedMlp,
    // A run may extend the context length, so it is left out.
    context: 0,
    norm: config.norm,
    normEps: config.normEps,
    headNorms: config.qkNorm,
    outputNorms: config.postNorms,
    rope: config.rope && describeRope(config.rope),
    local: local && { layers: local.layers, window: local.window, rope: describeRope(local.rope) },
    paddingId: config.paddingId,
    embeddingScale: config.embeddingScale,
    attentionScale: config.attentionScale,
    bias: describeBias(config),
    tied: config.tied,
    initStd: config.initStd,
    vision: vision && describeVision(vision),
    mixers: config.mixers.some((mixer) => mixer !== "attention") ? config.mixers : undefined,
    deltaNet: deltaNet && [deltaNet.keyHeads, deltaNet.heads, deltaNet.keyWidth, deltaNet.valueWidth, deltaNet.taps],
    shortConv: config.shortConv && { taps: config.shortConv.taps, bias: config.shortConv.bias },
    attentionGate: config.attentionGate,
    nopeLayers: config.nopeLayers,
    residualScale: config.residualScale,
    logitDivisor: config.logitDivisor,
  };
}

function describeRope({ theta, scaling, fraction }: RopeConfig): object {
  const llama3 = scaling?.type === "llama3" && { low: scaling.low, high: scaling.high, context: scaling.context };
  // As an f32, since the last bit of a logarithm differs between JavaScript engines.
  const longrope = scaling?.type === "longrope" && { magnitude: Math.fround(scaling.magnitude) };
  const details = { ...llama3, ...longrope };
  return { theta, scaling: scaling && { type: scaling.type, factor: scaling.factor, ...details }, fraction };
}

function describeBias({ bias }: StackConfig): object {
  return { qkv: bias.qkv, output: bias.output, mlp: bias.mlp };
}

function describeVision(vision: VisionConfig): object {
  const { tower, ids } = vision;
  return {
    imageSize: vision.imageSize,
    patchSize: vision.patchSize,
    resample: vision.resample,
    rescale: vision.rescale,
    mean: vision.mean,
    std: vision.std,
    tower: {
      naming: tower.names.scheme,
      width: tower.width,
      layers: tower.layers,
      hidden: tower.hidden,
      heads: tower.heads,
      kvHeads: tower.kvHeads,
      headWidth: tower.headWidth,
      activation: tower.activation,
      gatedMlp: tower.gatedMlp,
      norm: tower.norm,
      normEps: tower.normEps,
      headNorms: tower.qkNorm,
      outputNorms: tower.postNorms,
      bias: describeBias(tower),
      attentionScale: tower.attentionScale,
      initStd: tower.initStd,
    },
    tokens: vision.tokens,
    ids: { start: ids.start, end: ids.end, placeholder: ids.placeholder },
  };
}
