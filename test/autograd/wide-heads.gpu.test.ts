// Attention's shaders grow with the head width and are slow to compile, so wide heads run on one adapter only.

import { causal, checkAttention } from "../support/check-attention.ts";
import { from } from "../support/tiers.ts";

checkAttention("a head of one and a half tiles", [37, 37, 2, 1, 48], causal);
if (from("full")) checkAttention("the widest head", [35, 35, 2, 1, 256], causal);
