// The description that a stack of transformer blocks is built from: the decoder's, or a vision tower's.

/** The ways in which a layer can mix tokens. block.ts has the class of each. */
export type MixerType = "attention" | "shortConv" | "deltaNet";

export interface StackConfig {
  readonly names: StackNames;
  /** hidden_size: the width of the residual stream. */
  readonly width: number;
  readonly layers: number;
  /** Each layer's mixer. */
  readonly mixers: readonly MixerType[];
  /** For the "shortConv" layers. `taps` counts the tokens that the convolution sees. */
  readonly shortConv?: { readonly taps: number; readonly bias: boolean };
  readonly deltaNet?: DeltaNetConfig;

  readonly heads: number;
  /** With fewer of these than `heads`, it is grouped-query attention (GQA). */
  readonly kvHeads: number;
  readonly headWidth: number;
  readonly attentionScale: number;
  readonly qkNorm: boolean;
  /** Gated attention: the query projection also gives a gate, whose sigmoid multiplies each head's output. */
  readonly attentionGate?: boolean;
  /** NoPE: these layers have no RoPE, and know of the tokens' order only through the causal mask. */
  readonly nopeLayers?: readonly number[];
  /** Sliding-window attention: these layers see only the latest `window` positions, and have a RoPE of their own. */
  readonly local?: { readonly layers: readonly number[]; readonly window: number; readonly rope: RopeConfig };

  /** intermediate_size: the width inside the MLP. */
  readonly hidden: number;
  readonly activation: "silu" | "gelu" | "geluTanh";
  /** With SiLU this is SwiGLU, and with GELU it is GeGLU. */
  readonly gatedMlp: boolean;

  /** "rmsFromZero" is an RMSNorm that multiplies by 1 + weight. */
  readonly norm: "rms" | "rmsFromZero" | "layer";
  readonly normEps: number;
  /** Also normalizes the outputs of the mixer and the MLP, before they are added to the residual stream. */
  readonly postNorms: boolean;
  /** Multiplies those outputs. */
  readonly residualScale?: number;
  readonly bias: { readonly qkv: boolean; readonly output: boolean; readonly mlp: boolean };
  /** The standard deviation of randomly initialized weights. */
  readonly initStd: number;
}

/** For the "deltaNet" layers. `heads` counts the value heads, several of which may share a key head. */
export type DeltaNetConfig = Readonly<Record<"keyHeads" | "heads" | "keyWidth" | "valueWidth" | "taps", number>>;

export interface RopeConfig {
  readonly theta: number;
  /** partial_rotary_factor: the share of a head's channels that are rotated. Default: all. */
  readonly fraction?: number;
  /** Lowers frequencies by `factor`, for a longer context than the model was first trained on. */
  readonly scaling?:
    | { readonly type: "linear"; readonly factor: number }
    | ({ readonly type: "llama3" } & Readonly<Record<"factor" | "low" | "high" | "context", number>>)
    /** LongRoPE, up to `context` positions: a factor for each pair, and `magnitude` multiplies the rotated channels. */
    | ({ readonly type: "longrope"; readonly factor: readonly number[] } & Readonly<
        Record<"magnitude" | "context", number>
      >);
}

/** A weight's name is like "model." + "layers" + ".0." + "mlp.down_proj" + ".weight": root, blocks, index, block. */
export interface StackNames {
  /** Identifies these names in a run's fingerprint. */
  readonly scheme: string;
  /** Files have any of these prefixes. The first is the one that is written. */
  readonly roots: readonly string[];
  readonly blocks: string;
  /** By role, as in LLAMA_NAMES. A list has the names of a fused matrix's parts, where files keep them apart. */
  readonly block: Readonly<Record<string, string | readonly string[]>>;
  readonly norm: string;
  /** The blocks' matrices are stored as [inputs, outputs]. */
  readonly transposed?: boolean;
}
