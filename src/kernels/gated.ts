// The gated activation of a transformer's MLP, activation(gate) * up: SwiGLU with SiLU, and GeGLU with GELU. One matmul
// computes both halves, so the input is [rows, 2 * width], with each row's gate first. The result is [rows, width]. The
// original gated linear unit, "glu", uses a sigmoid and has its gate second.

import type { Kernel } from "../gpu/kernel.ts";
import { type Activation, MATH } from "./wgsl/math.ts";
import { eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "./wgsl/template.ts";

export interface GatedShape {
  readonly rows: number;
  readonly width: number;
  readonly activation: Activation | "glu";
}

function gatedKernel(name: string, shape: GatedShape, inputs: readonly string[], body: string): Kernel {
  const { rows, width, activation } = shape;
  const { count, type, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}
    ${MATH}

    fn glu(x: f32) -> vec2f {
      let s = sigmoid(x);
      return vec2f(s, s * (1 - s));
    }

    fn item(i: u32) {
      let first = i + i / p.columns * p.columns;
      let gateAt = ${activation === "glu" ? "first + p.columns" : "first"};
      let upAt = ${activation === "glu" ? "first" : "first + p.columns"};
      let gate = read_x(gateAt);
      let up = read_x(upAt);
      ${unroll(count, (c) => `let a${c} = ${activation}(${count > 1 ? `gate[${c}]` : "gate"});`)}
      let activated = Floats(${unroll(count, (c) => `a${c}.x,`)});
      let derivative = Floats(${unroll(count, (c) => `a${c}.y,`)});
      ${body}
    }`;
  const reads = Object.fromEntries(inputs.map((input) => [input, type]));
  const shader = { reads, writes: { result: type }, sizes: { columns: width / count }, code };
  return {
    name,
    settings: { activation },
    stores: "dense",
    typed: { reads: [...inputs.keys()], writes: ifVec4(type, 0) },
    shader: () => eachItem((rows * width) / count, shader),
  };
}

export function gatedForward(shape: GatedShape): Kernel {
  return gatedKernel("gated", shape, ["x"], "store(i, activated * up);");
}

export function gatedBackward(shape: GatedShape): Kernel {
  const body = wgsl`
    let g = read_dy(i);
    store(gateAt, g * up * derivative);
    store(upAt, g * activated);`;
  return gatedKernel("gated backward", shape, ["x", "dy"], body);
}
