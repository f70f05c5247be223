import type { ForwardOptions } from "../../models/sublayer.ts";

/** How the tasks on text run the decoder. */
export interface DecoderSettings {
  readonly forward?: Pick<ForwardOptions, "checkpoint" | "dropout">;
  /** The layers or their LoRA adapters have dropout, so a training batch needs a random key for each token. */
  readonly hasDropout?: boolean;
  /** Some rows of the run have images. */
  readonly hasImages?: boolean;
}
