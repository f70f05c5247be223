// A training step as plain data, for the playground to draw: its nodes after fusion, which is how they run. Each has
// its place in the model, the names of the weights that it touches, and its WGSL.

import { type Node, producerOf, type Shape, type Value } from "../autograd/graph.ts";
import { lower } from "../autograd/run.ts";
import { assemble, type Epilogue, variantOf } from "../gpu/kernel.ts";
import { overlap, Persistent, type Storage } from "../gpu/storage.ts";
import { gradientTensors, optimizerTensors } from "../runs/optimizer-state.ts";
import { graphHash } from "../runs/record.ts";
import type { RunInputs } from "../runs/setup.ts";
import type { Trainer } from "../trainers/loop.ts";
import { fullName } from "./dispatch-times.ts";

export interface StepValue {
  readonly shape: Shape;
  /** For a persistent or uploaded value, what it is: "weights", "gradients" and so on. */
  readonly name?: string;
  /** The weights that it holds, or holds the gradients or moments of. */
  readonly weights: readonly string[];
  /** For an input, the index of the node that last wrote it. */
  readonly from?: number;
}

export interface StepNode {
  readonly name: string;
  readonly fullName: string;
  readonly epilogue?: Epilogue;
  /** "Embedding", "Layer 1" and on, "Output head", "Loss" or "Update". */
  readonly part: string;
  /** "again" is a forward node that is recomputed in backward, with activation checkpointing. */
  readonly phase: "forward" | "again" | "backward" | "update";
  /** For a backward node, the index of the node whose derivative it is part of. Absent if that one is never run. */
  readonly of?: number;
  readonly inputs: readonly StepValue[];
  readonly outputs: readonly StepValue[];
  /** An index into the graph's shaders. */
  readonly shader: number;
}

export interface StepGraph {
  readonly hash: string;
  /** In the order in which they run. */
  readonly nodes: readonly StepNode[];
  readonly shaders: readonly string[];
}

type Place = Pick<StepNode, "part" | "phase" | "of">;

export function stepGraph(trainer: Trainer, inputs: RunInputs): StepGraph {
  const graphs = trainer.graphs();
  const gradients = lower(trainer.device, graphs.gradients, []);
  const update = lower(trainer.device, graphs.update, [], "f32");
  const places = [...placesOf(gradients), ...update.map((): Place => ({ part: "Update", phase: "update" }))];
  const describe = describer(trainer);
  const shaders = new Map<string, number>();
  const writers = new Map<Storage, number>();
  const nodes = [...gradients, ...update].map(({ kernel, inputs, outputs, epilogue }, index): StepNode => {
    const { source } = assemble({ kernel, shader: kernel.shader(variantOf(trainer.device, kernel)), epilogue });
    const shader = shaders.get(source) ?? shaders.size;
    shaders.set(source, shader);
    const read = inputs.map((value) => ({ ...describe(value), from: writers.get(value.region.storage) }));
    for (const { region } of outputs) writers.set(region.storage, index);
    const names = { name: kernel.name, fullName: fullName(kernel) };
    return { ...names, epilogue, ...places[index], inputs: read, outputs: outputs.map(describe), shader };
  });
  return { hash: graphHash(inputs), nodes, shaders: [...shaders.keys()] };
}

function placesOf(nodes: readonly Node[]): Place[] {
  const writers = new Map(nodes.flatMap(({ outputs }, index) => outputs.map(({ region }) => [region.storage, index])));
  const indices = new Map<number | undefined, number>(nodes.map(({ id }, index) => [id, index]));
  const firstLayer = nodes.findIndex(({ site }) => site.layer !== undefined);
  const lastHead = nodes.findLastIndex(({ kernel }) => kernel.name === "head");
  const firstBackward = nodes.findIndex(({ site }) => site.derives);
  const places: Place[] = [];

  function placeOf({ site: { layer, derives }, inputs }: Node, index: number): Place {
    if (layer !== undefined) return { part: `Layer ${layer + 1}`, phase: derives ? "again" : "forward" };
    if (index < firstBackward) {
      return { part: index < firstLayer ? "Embedding" : index <= lastHead ? "Output head" : "Loss", phase: "forward" };
    }
    // A node that only accumulates a gradient is placed with the one that computed it.
    if (!derives) return places[writers.get(inputs[0]?.region.storage) ?? firstBackward];
    // Fusion keeps a node's id but may change its output. An addition that was fused away is found by its output.
    const producer = producerOf(derives);
    const of = indices.get(producer?.id) ?? writers.get(derives.region.storage);
    if (of !== undefined) return { part: places[of].part, phase: "backward", of };
    const unrun = producer?.site.layer;
    return { part: unrun === undefined ? "Loss" : `Layer ${unrun + 1}`, phase: "backward" };
  }
  for (const [index, node] of nodes.entries()) places.push(placeOf(node, index));
  return places;
}

function describer(trainer: Trainer): (value: Value) => StepValue {
  const moments = (kind: string) => optimizerTensors(trainer).filter(({ name }) => name.endsWith(`.${kind}`));
  const kinds = Object.entries({
    weights: trainer.model.weights,
    gradients: gradientTensors(trainer),
    "running means": moments("means"),
    "running squares": moments("squares"),
  });
  return ({ shape, region }) => {
    const { storage } = region;
    if (!(storage instanceof Persistent))
      return { shape, name: storage.kind === "upload" ? "from the host" : undefined, weights: [] };
    for (const [name, tensors] of kinds) {
      const held = tensors.filter(({ pieces }) => pieces.some((piece) => overlap(piece.region, region)));
      if (held.length > 0) return { shape, name, weights: held.map((tensor) => shortName(tensor.name)) };
    }
    return { shape, name: storage.label, weights: [] };
  };
}

/** From "model.layers.0.mlp.up_proj.weight" to "up_proj". */
function shortName(name: string): string {
  return /([^.]+(?:\.lora_[AB]|\.bias)?)(?:\.weight)?(?:\.means|\.squares)?$/.exec(name)?.[1] ?? name;
}
