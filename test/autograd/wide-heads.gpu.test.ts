// Attention's shaders grow with the head width and are slow to compile, so wide heads run on one adapter only.

import { vi } from "vitest";
import { causal, checkAttention } from "../support/check-attention.ts";

// One test compiles three passes in every variant.
vi.setConfig({ testTimeout: 900_000 });

checkAttention("a head of one and a half tiles", [37, 37, 2, 1, 48], causal);
checkAttention("the widest head", [35, 35, 2, 1, 256], causal);
