// transformers' weights under llama.cpp's names and in its layouts. Most stream through. One whose rows or columns
// change places is held whole, which is never the case for the embedding or the head.

import type { ModelConfig } from "../../models/config.ts";
import { sizeOf, type Weight } from "./file.ts";

/** By the roles of `names.block`. A list is for a fused matrix whose parts are kept apart. */
const BLOCK_NAMES: Record<string, string | string[]> = {
  mixerNorm: "attn_norm",
  qkv: ["attn_q", "attn_k", "attn_v"],
  qNorm: "attn_q_norm",
  kNorm: "attn_k_norm",
  output: "attn_output",
  mixerPostNorm: "post_attention_norm",
  mlpNorm: "ffn_norm",
  up: ["ffn_gate", "ffn_up"],
  down: "ffn_down",
  mlpPostNorm: "post_ffw_norm",
  convInput: "shortconv.in_proj",
  conv: "shortconv.conv",
  convOutput: "shortconv.out_proj",
  deltaQkv: "attn_qkv",
  deltaBa: ["ssm_beta", "ssm_alpha"],
  logA: "ssm_a",
  dtBias: "ssm_dt.bias",
  deltaNorm: "ssm_norm",
  deltaGate: "attn_gate",
  deltaOutput: "ssm_out",
};
const FUSED_NAMES: Record<string, string> = { qkv: "attn_qkv", up: "ffn_up" };
const QWEN35_NAMES: Record<string, string> = { conv: "ssm_conv1d", mlpNorm: "post_attention_norm" };

export function ggufTensors(architecture: string, config: ModelConfig, weights: readonly Weight[]): Weight[] {
  // A vision tower would be a file of its own.
  const own = weights.filter(({ name }) => !/(^|\.)(vision_tower|multi_modal_projector)\./.test(name));
  const renamed = own.map((weight) => ({ ...weight, name: nameOf(architecture, config, weight.name) }));
  return [...ropeFactors(config), ...renamed.flatMap((weight) => converted(architecture, config, weight))];
}

function nameOf(architecture: string, { names }: ModelConfig, name: string): string {
  const [, path, kind = ""] = /^(.*?)(\.weight|\.bias)?$/.exec(name) as string[];
  const [, layer, inBlock] = /\.(\d+)\.(.*)/.exec(path) ?? [];
  for (const [role, given] of Object.entries(names.block)) {
    const part = [given].flat().indexOf(inBlock);
    if (part < 0) continue;
    const special =
      (architecture === "qwen35" && QWEN35_NAMES[role]) || (typeof given === "string" && FUSED_NAMES[role]);
    return `blk.${layer}.${special || [BLOCK_NAMES[role]].flat()[part]}${kind}`;
  }
  const outside = {
    [names.embedding]: "token_embd",
    [names.positions ?? ""]: "position_embd",
    [names.norm]: architecture === "lfm2" ? "token_embd_norm" : "output_norm",
    lm_head: "output",
  };
  return outside[path.split(".").at(-1) as string] + kind;
}

function converted(architecture: string, config: ModelConfig, weight: Weight): Weight[] {
  const { headWidth, deltaNet, hidden } = config;
  const [, role = weight.name] = /^blk\.\d+\.(.+?)(\.weight|\.bias)?$/.exec(weight.name) ?? [];
  // A depthwise convolution is [channels, 1, taps].
  if (weight.shape.length === 3) weight = { ...weight, shape: [weight.shape[0], weight.shape[2]] };
  const [rows, width = 1] = weight.shape;

  if (config.norm === "rmsFromZero" && /norm/.test(role) && role !== "ssm_norm") {
    // llama.cpp derives Gemma's attention scale from its sizes. The queries' norm makes up any difference.
    const assumed = 1 / Math.sqrt(config.layers === 62 ? Math.floor(config.width / config.heads) : headWidth);
    const scale = architecture === "gemma3" && role === "attn_q_norm" ? config.attentionScale / assumed : 1;
    return [mapped(weight, (value) => (1 + value) * scale)];
  }
  if (config.names.transposed && weight.name.startsWith("blk.") && weight.shape.length === 2)
    return [gathered(weight, [width, rows], (row, column) => column * width + row)];
  // These architectures rotate neighbouring channels together, where transformers pairs channel i with i + half.
  if (["llama", "smollm3", "granite"].includes(architecture) && /^attn_[qk]$/.test(role))
    return [withRows(weight, (row) => row - (row % headWidth) + interleaved(row % headWidth, 2, headWidth / 2))];
  if (architecture === "granite" && role === "ffn_up" && rows === 2 * hidden) {
    return ["ffn_gate", "ffn_up"].map((part, half) => ({
      ...gathered(weight, [hidden, width], (row, column) => (half * hidden + row) * width + column),
      name: weight.name.replace(role, part),
    }));
  }
  if (!deltaNet) return [weight];

  // transformers keeps together the value heads that share a key head. ggml broadcasts by tiling the key heads.
  const { heads, keyHeads, keyWidth, valueWidth } = deltaNet;
  const head = (index: number): number => interleaved(index, keyHeads, heads / keyHeads);
  const channel = (index: number): number => head(Math.floor(index / valueWidth)) * valueWidth + (index % valueWidth);
  const firstValue = 2 * keyHeads * keyWidth;
  if (role === "attn_qkv" || role === "ssm_conv1d")
    return [withRows(weight, (row) => (row < firstValue ? row : firstValue + channel(row - firstValue)))];
  if (role === "attn_gate") return [withRows(weight, channel)];
  if (role === "ssm_out") return [gathered(weight, weight.shape, (row, column) => row * width + channel(column))];
  if (role === "ssm_a") return [mapped(withRows(weight, head), (logA) => -Math.exp(logA))];
  return [/^ssm_(alpha|beta|dt)$/.test(role) ? withRows(weight, head) : weight];
}

/** Where an item comes from when `groups` runs of `size` items are interleaved: 0, size, 1, size + 1, ... for two. */
function interleaved(index: number, groups: number, size: number): number {
  return (index % groups) * size + Math.floor(index / groups);
}

function mapped(weight: Weight, change: (value: number) => number): Weight {
  return {
    ...weight,
    async *chunks(): AsyncIterable<Float32Array> {
      for await (const values of weight.chunks()) yield values.map(change);
    },
  };
}

function withRows(weight: Weight, sourceRow: (row: number) => number): Weight {
  const [, width = 1] = weight.shape;
  return gathered(weight, weight.shape, (row, column) => sourceRow(row) * width + column);
}

/** `source` gives the index in `weight` of each value of the result. */
function gathered(weight: Weight, shape: readonly number[], source: (row: number, column: number) => number): Weight {
  return {
    name: weight.name,
    shape,
    async *chunks(): AsyncIterable<Float32Array> {
      const whole = new Float32Array(sizeOf(weight.shape));
      let filled = 0;
      for await (const values of weight.chunks()) {
        whole.set(values, filled);
        filled += values.length;
      }
      const [rows, width = 1] = shape;
      const result = new Float32Array(rows * width);
      for (let row = 0; row < rows; row++)
        for (let column = 0; column < width; column++) result[row * width + column] = whole[source(row, column)];
      yield result;
    },
  };
}

/** The numbers by which llama.cpp divides each rotated pair's frequency. */
function ropeFactors({ rope, headWidth }: ModelConfig): Weight[] {
  const vector = (name: string, values: readonly number[]): Weight => ({
    name: `${name}.weight`,
    shape: [values.length],
    async *chunks(): AsyncIterable<Float32Array> {
      yield Float32Array.from(values);
    },
  });
  const scaling = rope?.scaling;
  // The model runs here with its short factors alone, so it does there too, whatever context llama.cpp is given.
  if (scaling?.type === "longrope")
    return ["rope_factors_long", "rope_factors_short"].map((name) => vector(name, scaling.factor));
  if (!rope || scaling?.type !== "llama3") return [];
  const factors = Array.from({ length: headWidth / 2 }, (_, pair) => {
    const turns = scaling.context / rope.theta ** ((2 * pair) / headWidth) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - scaling.low) / (scaling.high - scaling.low)));
    return 1 / (kept + (1 - kept) / scaling.factor);
  });
  return [vector("rope_freqs", factors)];
}
