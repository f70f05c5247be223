// The check that a resumed run is still the same one.

import { InputError } from "../errors.ts";
import type { Settings } from "./config/config.ts";
import { optionName } from "./config/options.ts";
import type { RunRecord } from "./folder/run-folder.ts";
import type { ResolvedRun } from "./resolve.ts";
import { savedConfig } from "./saved-config.ts";
import type { RunInputs } from "./setup.ts";

/** Settings that decide the weights. Paths are compared by content instead, and the batch by its total. */
const FIXED: readonly (keyof Settings)[] = [
  ...(["task", "seed", "valSplit", "seqLen", "documentMask", "shuffle", "chat", "dropout"] as const),
  ...(["lr", "schedule", "warmupSteps", "warmupRatio", "minLr", "numCycles", "noamDModel"] as const),
  ...(["optimizer", "adamBeta1", "adamBeta2", "adamEps", "weightDecay", "gradClip"] as const),
  ...(["loraR", "loraAlpha", "loraTargets", "loraDropout", "loraInit", "loraRslora", "quantize"] as const),
  ...(["beta", "lossType", "labelSmoothing", "trainVision"] as const),
  ...(["minDuration", "maxDuration", "specAugment", "ctcWeight"] as const),
];

export function checkSameRun({ setup, from }: ResolvedRun, { config }: RunInputs, now: RunRecord): void {
  if (!from) return;
  const { folder, record } = from;
  const before = savedConfig(record, folder);
  const rows = ({ batchSize, gradAccum }: Settings): number => batchSize * gradAccum;
  const changes = FIXED.filter((key) => `${before[key] || 0}` !== `${config[key] || 0}`).map(
    (key) => `${optionName(key)} was ${before[key] ?? "not set"}, and is now ${config[key] ?? "not set"}`,
  );
  // The run keeps its global batch size in any case. Either the options are as they were, or they come to the same total.
  if (rows(before) !== rows(config) && rows(config) * config.gpus !== record.rows_per_step)
    changes.push(`\`batchSize\` x \`gradAccum\` was ${rows(before)}, and is now ${rows(config)}`);
  if (now.total_steps < record.total_steps && changes.length === 0) {
    changes.push(`\`maxSteps\` or \`epochs\` came to ${record.total_steps} steps, and now to only ${now.total_steps}`);
  }
  // The graph is all that is known of a user's own loss. It names our kernels too, so it is compared only within a release.
  const hasOtherLoss = setup.customName && record.release === now.release && record.graph_hash !== now.graph_hash;
  for (const [key, fingerprint] of Object.entries(record.fingerprints)) {
    const isSame = fingerprint === now.fingerprints[key as keyof RunRecord["fingerprints"]];
    if (isSame && !(key === "model" && hasOtherLoss)) continue;
    const what = setup.changes[key] ?? `${optionName(key)} has other content`;
    const reading = (["columns", "systemPrompt", "chatTemplate"] as const).filter(
      (name) => before[name] || config[name],
    );
    changes.push(
      key === "model" || reading.length === 0 ? what : `${what}, or another ${reading.map(optionName).join(" or ")}`,
    );
  }
  if (changes.length === 0) return;
  throw new InputError(
    `${folder} holds another run:\n${changes.map((change) => `  ${change}\n`).join("")}` +
      `To continue that run, give \`resume: ${folder}\` with its own files and settings. To start this one, give another \`out\`.`,
  );
}

/** What `checkSameRun` could not check. */
export function notesOnUpgrade(before: RunRecord | undefined, now: RunRecord): string[] {
  if (!before?.own_task || before.graph_hash === now.graph_hash) return [];
  return [`This run comes from another release, so a change to the loss of ${now.own_task} would go unnoticed.`];
}
