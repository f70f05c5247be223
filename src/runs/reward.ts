// The `reward` setting, which may be code. Only a file that the caller names is ever imported, never one in a run.json.

import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import type { Settings } from "./config/config.ts";
import type { Reward } from "./config/reward-function.ts";

const files = new WeakMap<Reward, string>();

/** The given settings, with a reward's module imported. */
export async function withReward(host: Host, given: Partial<Settings>): Promise<Partial<Settings>> {
  const { reward: path } = given;
  if (typeof path !== "string") return given;
  if (path.toLowerCase() === "exact") return { ...given, reward: "exact" };
  if (!host.importModule) throw new InputError(`In a page, \`reward\` is "exact" or a function, not "${path}".`);
  const name = path.split(/[\\/]/).at(-1) as string;
  const { default: reward } = await host.importModule(path);
  if (typeof reward !== "function") {
    const example = "export default ({ completion, row }) => Number(completion.includes(row.answer));";
    throw new InputError(`${name} must have a function as its default export, such as:\n${example}`);
  }
  files.set(reward as Reward, name);
  return { ...given, reward: reward as Reward };
}

/** A resumed run has only its reward's name. That is enough to pack it, but not to train. */
export function checkRewardIsGiven(reward: Settings["reward"]): void {
  if (typeof reward === "string" && reward !== "exact")
    throw new InputError(`This run's reward was ${reward}. A run holds no code, so give \`reward\` again.`);
}

/** What run.json records. A reward's code may be mended between two starts, but it must keep its name. */
export function rewardName(reward: Settings["reward"]): string | undefined {
  return typeof reward === "function" ? (files.get(reward) ?? "a function") : reward;
}
