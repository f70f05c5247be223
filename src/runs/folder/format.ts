// Which release and format wrote a run. Every later release must open and resume the runs of this format: the tests in
// test/package/ hold it to that. The format rises only when an earlier release would misread the files.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";

/** The version in package.json. */
export const RELEASE = "0.2.0";
export const FORMAT_VERSION = 1;
/** Rises when a correction changes the rows that some files give. Runs of an earlier one go on with the corrected rows. */
export const DATA_VERSION = 2;

/** Unlike a damaged file, this one is never skipped or written over. */
export class NewerFormat extends InputError {}

/** `json` is the content of a run.json, or of a checkpoint's state.json. */
export function checkFormat(json: unknown, path: string): void {
  if (!isJsonObject(json) || !(Number(json.format_version) > FORMAT_VERSION)) return;
  throw new NewerFormat(
    `${path} has format ${json.format_version}, and this shadergrad reads up to ${FORMAT_VERSION}. Upgrade it.`,
  );
}
