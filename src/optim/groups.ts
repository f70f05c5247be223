// Parameter groups, as in PyTorch: sets of parameters with their own learning rate and weight decay.

import { checkArguments, checkRange } from "../arguments.ts";
import { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { overlap } from "../gpu/storage.ts";

export interface ParamGroup {
  readonly params: readonly Tensor[];
  /** It may be set before each step. Until it is, it follows the optimizer's `lr`. */
  lr: number;
  /** Applies to all of the group's tensors. Without it, the optimizer's applies to those of two or more dimensions. */
  readonly weightDecay?: number;
}

/** What an optimizer trains: parameters, or groups of them. */
export type Params = readonly Tensor[] | readonly (Omit<ParamGroup, "lr"> & { lr?: number })[];

/** @internal `name` is the optimizer's. */
export function groupsOf(name: string, given: Params, optimizer: { readonly lr: number }): ParamGroup[] {
  const isGrouped = Array.isArray(given) && given.every((group) => group?.constructor === Object);
  const groups = (isGrouped ? given : [{ params: given }]) as readonly ParamGroup[];
  const all = groups.flatMap(({ params }) => (Array.isArray(params) ? params : [undefined]));
  if (all.length === 0 || !all.every((p) => p instanceof Tensor && p.needsGradient && !p.origin)) {
    throw new InputError(`${name} needs a list of parameters, such as model.parameters(), or of groups { params }.`);
  }
  if (all.some((p) => p.device !== all[0].device)) {
    throw new InputError(`${name}: the parameters are on different devices.`);
  }
  return groups.map((group, index) => {
    checkArguments("A parameter group", [group]);
    const { params, weightDecay } = group;
    const earlier = groups.slice(0, index).flatMap((other) => other.params);
    const shared = params.find(({ region }) => earlier.some((other) => overlap(other.region, region)));
    if (shared) throw new InputError(`${name}: the parameter ${shared} is in more than one group.`);
    checkRange(`${name}: weightDecay`, weightDecay ?? 0, Infinity);
    let own = group.lr;
    checkRange(`${name}: lr`, own ?? 0, Infinity);
    // Frozen, because only the learning rate reaches a step that is already compiled.
    return Object.freeze({
      params: Object.freeze([...params]),
      weightDecay,
      get lr(): number {
        return own ?? optimizer.lr;
      },
      set lr(rate: number) {
        checkRange(`${name}: lr`, rate, Infinity);
        own = rate;
      },
    });
  });
}

/** @internal The group's learning rate as an input of the compiled step: each run uploads its latest value. */
export function rateOf(group: ParamGroup): Tensor {
  const storage = {
    kind: "upload" as const,
    get data() {
      return Float32Array.of(group.lr);
    },
  };
  return new Tensor(group.params[0].device, [], "f32", { storage, offset: 0, size: 1 });
}
