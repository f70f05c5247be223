// Where a FastConformer has dropout, as in NeMo. A config gives a rate for each place.

import { dropout } from "../../autograd/ops/layers.ts";
import type { Tensor } from "../../autograd/tensor.ts";

/** The order decides the masks, so a new place goes last. */
export const NO_DROPOUT = {
  /** Each of a block's four residual branches. */
  residual: 0,
  /** The encoder's input, after subsampling. */
  input: 0,
  /** The relative positional encoding. */
  positions: 0,
  /** Inside the feed-forward modules. */
  activation: 0,
  /** The attention weights. */
  attention: 0,
  /** The output of each LSTM layer of the prediction network. */
  predictor: 0,
  /** The joint network's hidden layer. */
  joint: 0,
};

export type DropoutRates = Readonly<typeof NO_DROPOUT>;

/** `index` tells a place's uses apart. The same place and index give the same mask, which backward relies on. */
export type Drop = (x: Tensor, place: keyof DropoutRates, index?: number) => Tensor;

export const keepAll: Drop = (x) => x;

/** `keys` has one number for each utterance. */
export function dropoutWith(rates: DropoutRates, keys: Tensor): Drop {
  return (x, place, index = 0) => {
    if (rates[place] === 0) return x;
    const site = Object.keys(NO_DROPOUT).indexOf(place) * 2 ** 16 + index;
    // Some tensors are not divided by utterance, and take the first key.
    return dropout(x, rates[place], x.size % keys.size === 0 ? keys : keys.slice(0, 1), site);
  };
}
