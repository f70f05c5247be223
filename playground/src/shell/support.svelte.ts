// Whether this browser can run anything. The shell explains when it cannot, and the views disable their buttons.

import { checkSupport, type Support } from "../../../src/browser/internal.ts";

class Gpu {
  /** Undefined while the check runs. */
  support = $state.raw<Support>();
  readonly checked = checkSupport().then((support) => (this.support = support));

  get missing(): boolean {
    return this.support?.supported === false;
  }
}

export const gpu = new Gpu();
