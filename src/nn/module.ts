// A module is an object whose properties hold its parameters and other modules, alone or in arrays and plain objects.

import "../autograd/methods.ts";
import { Tensor } from "../autograd/tensor.ts";

/** @internal A symbol, so that it cannot clash with a property of a user's module. */
export const CHILDREN = Symbol("children");

export class Module {
  /** The tensors that an optimizer should train. One that is used in two places is listed once. */
  parameters(): Tensor[] {
    return tensorsIn(this).filter((tensor) => tensor.needsGradient && !tensor.origin);
  }

  /** @internal The matrices that are not trained. */
  frozenMatrices(): Tensor[] {
    return tensorsIn(this).filter(
      ({ needsGradient, shape, region }) =>
        !needsGradient && shape.length === 2 && region.storage.kind === "persistent",
    );
  }

  /** @internal Where to look for the module's tensors. */
  [CHILDREN](): unknown[] {
    return Object.values(this);
  }

  /** Frees the module's weights. */
  dispose(): void {
    for (const tensor of tensorsIn(this)) tensor.dispose();
  }
}

/** Breadth first. */
function tensorsIn(module: Module): Tensor[] {
  const found = new Set<unknown>([module]);
  // A Set's iterator also visits what is added on the way.
  for (const value of found) {
    const isContainer = Array.isArray(value) || value?.constructor === Object;
    const children = value instanceof Module ? value[CHILDREN]() : isContainer ? Object.values(value as object) : [];
    for (const child of children) found.add(child);
  }
  return [...found].filter((value) => value instanceof Tensor);
}
