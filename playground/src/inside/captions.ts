// The words beside a node of the graph.

import type { StepNode } from "../../../src/profiling/index.ts";

type Value = StepNode["inputs"][number];

export function shapeText({ shape }: Value): string {
  return `[${shape.join(", ")}]`;
}

/** As "gradients of q_proj, k_proj, v_proj". Undefined for a value that only passes between nodes. */
export function nameOf({ name, weights }: Value): string | undefined {
  if (weights.length === 0) return name;
  const list = weights.length > 3 ? `${weights.length} tensors` : weights.join(", ");
  return name === "weights" ? list : `${name} of ${list}`;
}

export function titleOf({ name, epilogue }: StepNode): string {
  return typeof epilogue === "object" ? [name, ...epilogue].join(" + ") : name;
}

/** What tells a node from others of its kind: the weights that it is about, or else its result's shape. */
export function captionOf({ phase, inputs, outputs }: StepNode): string {
  const [result] = outputs;
  if (result.name === "gradients") return `∇ ${nameOf({ ...result, name: "weights" })}`;
  const weight = phase !== "backward" && [...inputs, result].find(({ name }) => name === "weights");
  return nameOf(weight || result) ?? shapeText(result);
}
