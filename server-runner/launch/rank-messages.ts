// What a supervisor and its ranks tell each other: the settings go down, and events and failures come up.

import { deserialize, serialize } from "node:v8";
import type { Failure } from "../cli/failure.ts";
import type { RunSettings } from "../cli/train-flags.ts";
import type { RunEvent } from "../reporters/reporter.ts";

export type RankMessage = { event: RunEvent } | { failure: Failure; lostGpu: boolean };

/** Unlike JSON this keeps NaN, and it has no character that a launcher could misread. */
export function encode(value: RankMessage | RunSettings): string {
  return serialize(value).toString("base64");
}

export function decode<T extends RankMessage | RunSettings>(text: string): T {
  return deserialize(Buffer.from(text, "base64"));
}

/** Linux allows 128 KiB in one argument, and a list of data files can be longer. */
export function asArguments(settings: RunSettings): string[] {
  return encode(settings).match(/.{1,60000}/g) ?? [];
}
