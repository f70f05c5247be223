import { nn, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, sumOver, tensorOf } from "../../sandbox/check.ts";

const [TOKENS, WIDTH, HIDDEN] = [5, 8, 12];

type Gating = (gate: number, up: number) => number;

const silu = (x: number): number => x / (1 + Math.exp(-x));
const swiglu: Gating = (gate, up) => silu(gate) * up;

const WRONG_GATINGS: Record<string, Gating> = {
  "It is still the plain MLP, with ReLU and no gate.": (_, up) => Math.max(0, up),
  "The gate is not used.": (_, up) => silu(up),
  "The gate's output is not multiplied by up's.": (gate) => silu(gate),
  "SiLU is missing.": (gate, up) => gate * up,
  "The activation is ReLU, where SiLU is wanted.": (gate, up) => Math.max(0, gate) * up,
  "SiLU is on up's output, and belongs on the gate's.": (gate, up) => gate * silu(up),
  "SiLU is on the product, and belongs on the gate's output alone.": (gate, up) => silu(gate * up),
  "The outputs of gate and up are added, and should be multiplied.": (gate, up) => silu(gate) + up,
};

/** x W^T in float64, where a row of either has `inputs` numbers. */
function linear(x: number[], weight: ArrayLike<number>, inputs: number): number[] {
  const outputs = weight.length / inputs;
  return Array.from({ length: TOKENS * outputs }, (_, at) =>
    sumOver(inputs, (i) => x[Math.floor(at / outputs) * inputs + i] * weight[(at % outputs) * inputs + i]),
  );
}

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const layer = (inputs: number, outputs: number) => new nn.Linear(device, inputs, outputs, { bias: false, std: 0.4 });
  const [gate, up, down] = [layer(WIDTH, HIDDEN), layer(WIDTH, HIDDEN), layer(HIDDEN, WIDTH)];
  const layers = { norm: new nn.RMSNorm(device, WIDTH), gate, up, down };
  const x = noise(TOKENS * WIDTH, 1).map((value) => 3 * value);
  const result = functionOf(attempt, "mlpSublayer")(tensor(device, x, [TOKENS, WIDTH]), layers);
  const actual = await tensorOf("mlpSublayer", result, [TOKENS, WIDTH]).read();

  const [gateWeight, upWeight, downWeight] = await Promise.all([gate, up, down].map(({ weight }) => weight.read()));
  const normed = x.map((value, at) => {
    const squares = sumOver(WIDTH, (i) => x[at - (at % WIDTH) + i] ** 2);
    return value / Math.sqrt(squares / WIDTH + 1e-5);
  });
  function exact(gating: Gating, stream = x, gateInput = normed, upInput = gateInput): number[] {
    const ups = linear(upInput, upWeight, WIDTH);
    const hidden = linear(gateInput, gateWeight, WIDTH).map((value, at) => gating(value, ups[at]));
    return linear(hidden, downWeight, HIDDEN).map((value, at) => stream[at] + value);
  }

  const [nothing, replaced] = [x.map(() => 0), "The result replaces the residual stream: add it to x."];
  const slips = Object.entries(WRONG_GATINGS).flatMap(([advice, gating]) => [
    [advice, exact(gating)],
    [`${advice} ${replaced}`, exact(gating, nothing)],
  ]);
  demandClose("The new residual stream", actual, exact(swiglu), {
    ...Object.fromEntries(slips),
    [replaced]: exact(swiglu, nothing),
    "The result is added to the normalized x. Add it to x as it came.": exact(swiglu, normed),
    "The MLP reads x without the norm.": exact(swiglu, x, x),
    "The gate reads x without the norm.": exact(swiglu, x, x, normed),
    "The layer up reads x without the norm.": exact(swiglu, x, normed, x),
  });
  const added = x.map((value, at) => actual[at] - value);
  const tokens = Array.from({ length: TOKENS }, (_, token) => `token ${token}`);
  attempt.draw.heatmap("What your MLP adds to the residual stream", added, tokens, [...Array(WIDTH).keys()]);
  return "It matches float64. This is the second half of each of Llama's blocks.";
};
