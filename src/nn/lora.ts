// LoRA (Hu et al., 2021): beside a frozen matrix W, a trained update of low rank. y = x W^T + scale * (x A^T) B^T,
// where A is [rank, inputs] and B is [outputs, rank]. B starts at zero, so the model starts as it was. With W quantized
// to 4 or 8 bits this is QLoRA (Dettmers et al., 2023).
//
// One Linear may fuse several layers, such as Q, K and V. Their As are stacked, and their Bs form one block-diagonal
// matrix, so all of them together still take two matmuls.

import { Context } from "../autograd/context.ts";
import { dropout } from "../autograd/ops/layers.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { frozen, parameter, zeroParameter } from "../autograd/parameters.ts";
import { launch, launchMany, record, type Tensor, withRecording } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { loraMatrices, loraMatricesBackward } from "../kernels/lora.ts";
import { normal, uniform } from "./init.ts";
import { Module } from "./module.ts";

export interface LoraSettings {
  readonly rank: number;
  readonly scale: number;
  readonly dropout: number;
  readonly init: "default" | "gaussian";
  readonly seed: number;
}

/** The rows of a fused matrix that belong to one adapted layer. */
export interface Part {
  readonly first: number;
  readonly rows: number;
}

const adaptersOn = new Context(true);

/** PEFT's `disable_adapter`. Nothing is recorded, or gradient checkpointing would trace again with the adapters on. */
export function withoutAdapters<T>(trace: () => T): T {
  return adaptersOn.with(false, () => withRecording(false, trace));
}

export class Lora extends Module {
  /** [parts * rank, inputs] */
  private readonly a: Tensor;
  /** [outputs, rank]. Rows outside the parts stay zero. */
  private readonly b: Tensor;
  /** [outputs, parts, 1]: the scale where an output belongs to a part, and else zero. */
  private readonly diagonal: Tensor;

  constructor(
    device: Device,
    inputs: number,
    outputs: number,
    private readonly parts: readonly Part[],
    private readonly settings: LoraSettings,
  ) {
    super();
    const { rank, scale, init, seed } = settings;
    const initA = init === "gaussian" ? normal(1 / rank, seed) : uniform(inputs ** -0.5, seed);
    this.a = parameter(device, () => initA(parts.length * rank * inputs, 0), [parts.length * rank, inputs]);
    this.b = zeroParameter(device, [outputs, rank]);
    this.diagonal = frozen(device, [outputs, parts.length, 1], "f32", () =>
      Float32Array.from({ length: outputs * parts.length }, (_, at) => {
        const [row, { first, rows }] = [Math.floor(at / parts.length), parts[at % parts.length]];
        return row >= first && row < first + rows ? scale : 0;
      }),
    );
  }

  /** Adds the update to `base`, the frozen layer's output for `x`. Without `dropoutKeys` there is no dropout. */
  forward(x: Tensor, base: Tensor, dropoutKeys?: Tensor): Tensor {
    if (!adaptersOn.value) return base;
    const input = dropoutKeys ? dropout(x, this.settings.dropout, dropoutKeys, this.settings.seed) : x;
    const [a, b] = this.operands();
    return base.add(linear(linear(input, a), b));
  }

  /** A, and the scaled Bs as one block-diagonal matrix. */
  private operands(): Tensor[] {
    const { a, b, diagonal } = this;
    const shape = { inputs: a.shape[1], outputs: b.shape[0], parts: this.parts.length, rank: this.settings.rank };
    const operands = launchMany(loraMatrices(shape), [a, b, diagonal], [a.shape, [shape.outputs, a.shape[0]]]);
    return [
      record([a], operands[0], (dy) => [dy]),
      record([b], operands[1], (dy) => [launch(loraMatricesBackward(shape), [dy, diagonal], b.shape)]),
    ];
  }

  /** One part's A and B. */
  matrices(part: number): [a: Tensor, b: Tensor] {
    const [{ rank }, { first, rows }, inputs] = [this.settings, this.parts[part], this.a.shape[1]];
    return [this.a.view([rank, inputs], part * rank * inputs), this.b.view([rows, rank], first * rank)];
  }
}
