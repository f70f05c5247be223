// Muon as an optimizer of its own, like torch.optim.Muon. It inherits groups, accumulation, clipping and skipped steps
// from AdamW, and gives all its parameters the update in `optim/muon.ts`.

import { checkArguments, checkChoice, checkRange } from "../arguments.ts";
import { checkShapes } from "../autograd/ops/checks.ts";
import { AdamW, type AdamWOptions } from "../optim/adamw.ts";
import { groupsOf, type Params } from "../optim/groups.ts";
import { GAINS, Muon as MuonUpdate } from "../optim/muon.ts";

export interface MuonOptions extends Pick<AdamWOptions, "lr" | "gradClip"> {
  /** Nesterov momentum. Default 0.95. */
  momentum?: number;
  /** Default 0.1. */
  weightDecay?: number;
  /** How a matrix's shape scales its learning rate. Default "original". With the other, AdamW's rate suits Muon. */
  adjustLrFn?: "original" | "match_rms_adamw";
}

/** For a model's hidden matrices. Give the embeddings, the output head and the vectors to an AdamW. */
export class Muon extends AdamW {
  constructor(parameters: Params, options: MuonOptions = {}) {
    checkArguments("Muon", arguments);
    const { lr, gradClip, momentum = 0.95, weightDecay = 0.1, adjustLrFn = "original" } = options;
    checkRange("Muon: momentum", momentum, 1);
    checkChoice("Muon: adjustLrFn", adjustLrFn, Object.keys(GAINS));
    const matrices = [...new Set(groupsOf("Muon", parameters, { lr: 0 }).flatMap(({ params }) => params))];
    for (const x of matrices) checkShapes(x.shape.length === 2, "Muon", "it trains only matrices", x);
    const muon = new MuonUpdate(matrices, momentum, GAINS[adjustLrFn]);
    super(parameters, { lr, gradClip, weightDecay }, { name: "Muon", muon });
  }
}
