// A recogniser's weights under the names, and in the shapes, that transformers' Parakeet gives them.

import type { Shape } from "../../autograd/graph.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { NamedTensor } from "../../nn/named-tensor.ts";
import type { ConformerBlock, FeedForward, Subsampling } from "./conformer.ts";
import type { Recognizer, Transducer } from "./recognizer.ts";

type Layer = { readonly weight: Tensor; readonly bias?: Tensor };

function named(name: string, tensor: Tensor | undefined, shape?: Shape): NamedTensor[] {
  return tensor ? [{ name, shape: shape ?? tensor.shape, pieces: [tensor] }] : [];
}

/** A pointwise convolution is a Linear here. It is saved with `axes` trailing axes of size 1. */
function layer(name: string, { weight, bias }: Layer, axes = 0): NamedTensor[] {
  const shape = [...weight.shape, ...Array<number>(axes).fill(1)];
  return [...named(`${name}.weight`, weight, shape), ...named(`${name}.bias`, bias)];
}

function under(prefix: string, ...groups: NamedTensor[][]): NamedTensor[] {
  return groups.flat().map((tensor) => ({ ...tensor, name: `${prefix}.${tensor.name}` }));
}

/** The indices are those of an nn.Sequential, which counts the activations too. */
function ofSubsampling({ first, later, output }: Subsampling): NamedTensor[] {
  const stages = later.flatMap(([depthwise, pointwise], stage) => [
    layer(`layers.${3 * stage + 2}`, depthwise),
    layer(`layers.${3 * stage + 3}`, pointwise, 2),
  ]);
  return under("encoder.subsampling", layer("layers.0", first), ...stages, layer("linear", output));
}

function ofFeedForward(name: string, { norm, up, down }: FeedForward): NamedTensor[] {
  return [...layer(`norm_${name}`, norm), ...under(name, layer("linear1", up), layer("linear2", down))];
}

function ofBlock(block: ConformerBlock, index: number): NamedTensor[] {
  const { attention, convolution: conv } = block;
  const { weight, bias } = attention.qkv;
  const width = weight.shape[1];
  const projections = ["q_proj", "k_proj", "v_proj"].map((name, third) =>
    layer(name, {
      weight: weight.view([width, width], third * width * width),
      bias: bias?.view([width], third * width),
    }),
  );
  return under(
    `encoder.layers.${index}`,
    ofFeedForward("feed_forward1", block.feedForward1),
    layer("norm_self_att", attention.norm),
    under(
      "self_attn",
      ...projections,
      layer("relative_k_proj", attention.positionKeys),
      named("bias_u", attention.contentBias),
      named("bias_v", attention.positionBias),
      layer("o_proj", attention.output),
    ),
    layer("norm_conv", conv.norm),
    under(
      "conv",
      layer("pointwise_conv1", conv.up, 1),
      layer("depthwise_conv", conv.filters),
      layer("norm", { weight: conv.gain, bias: conv.shift }),
      layer("pointwise_conv2", conv.down, 1),
    ),
    ofFeedForward("feed_forward2", block.feedForward2),
    layer("norm_out", block.norm),
  );
}

function ofTransducer({
  encoderProjection,
  embedding,
  layers,
  predictionProjection,
  joint,
}: Transducer): NamedTensor[] {
  const gates = layers.flatMap((pair, index) =>
    ["ih", "hh"].flatMap((side, at) => [
      named(`lstm.weight_${side}_l${index}`, pair[at].weight),
      named(`lstm.bias_${side}_l${index}`, pair[at].bias),
    ]),
  );
  return [
    ...layer("encoder_projector", encoderProjection),
    ...under(
      "decoder",
      named("embedding.weight", embedding),
      ...gates,
      layer("decoder_projector", predictionProjection),
    ),
    ...layer("joint.head", joint),
  ];
}

export function speechWeights({ encoder, ctc, tdt }: Recognizer): NamedTensor[] {
  return [
    ...ofSubsampling(encoder.subsampling),
    ...encoder.blocks.flatMap(ofBlock),
    ...(ctc ? layer("ctc_head", ctc, 1) : []),
    ...(tdt ? ofTransducer(tdt) : []),
  ];
}

/** Batch norm's running means and variances: buffers that are saved with the weights, but not trained. */
export function runningStatistics({ encoder: { running } }: Recognizer): NamedTensor[] {
  const [layers, , width] = running.shape;
  return Array.from({ length: 2 * layers }, (_, row) => {
    const name = `encoder.layers.${row >> 1}.conv.norm.running_${row % 2 === 0 ? "mean" : "var"}`;
    return named(name, running.view([width], row * width));
  }).flat();
}
