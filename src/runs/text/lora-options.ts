// From the `lora...` options to a LoRA config.

import { InputError } from "../../errors.ts";
import type { ModelSource } from "../../hf/model-source.ts";
import type { LoraConfig } from "../../hf/peft.ts";
import { WITHOUT_TOWER } from "../../hf/peft.ts";
import { isOfTower } from "../../hf/weight-names.ts";
import type { Settings } from "../config/config.ts";
import { optionName } from "../config/options.ts";

/** A LoRA adapter that the run starts from has its own shape, which an option may repeat but not change. */
export function loraOf({ lora, outer, adapterWeights }: ModelSource, settings: Settings): LoraConfig | undefined {
  const {
    loraR: rank,
    loraAlpha: alpha,
    loraTargets: targets,
    loraDropout: dropout,
    loraInit: init,
    loraRslora: rslora,
  } = settings;
  if (lora) {
    const shape = {
      loraR: [rank, lora.rank],
      loraAlpha: [alpha, lora.alpha],
      loraInit: [init, lora.init],
      loraRslora: [rslora, lora.rslora],
      loraTargets: [targets, lora.targets],
    };
    const text = (value: unknown): string => [value].flat().sort().join(",");
    for (const [key, [given, own]] of Object.entries(shape)) {
      if (given !== undefined && text(given) !== text(own))
        throw new InputError(`${optionName(key)} is ${text(given)}, but the adapter's is ${text(own)}.`);
    }
    const hasTower = [...(adapterWeights?.tensors.keys() ?? [])].some(isOfTower);
    if (settings.trainVision === !hasTower)
      throw new InputError(
        `The adapter has ${hasTower ? "" : "no "}matrices for a vision tower. Leave out \`trainVision\`.`,
      );
    return { ...lora, dropout: dropout ?? lora.dropout };
  }
  if (rank)
    return {
      rank,
      alpha: alpha ?? 2 * rank,
      targets: targets ?? ["all-linear"],
      excluded: outer && !settings.trainVision ? WITHOUT_TOWER : undefined,
      dropout: dropout ?? 0,
      init: init ?? "default",
      rslora: rslora ?? false,
    };
  const idle =
    rank === undefined &&
    Object.entries(settings).find(([key, value]) => key.startsWith("lora") && value !== undefined);
  if (idle) throw new InputError(`${optionName(idle[0])} needs \`loraR\`, which turns LoRA on.`);
  if (settings.quantize)
    throw new InputError(
      "`quantize` is for frozen weights, and this run trains them all. Add `loraR`, or leave it out.",
    );
  return undefined;
}
