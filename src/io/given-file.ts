// An audio clip or an image that a caller hands to a loaded model.

import { InputError } from "../errors.ts";
import { type ByteSource, blobSource, type Store } from "./store.ts";

/** `what` is what errors call it, if it has no name. */
export async function openGiven(store: Store | undefined, file: string | Blob, what: string): Promise<ByteSource> {
  if (file instanceof Blob) return blobSource("name" in file && file.name ? String(file.name) : what, file);
  if (typeof file === "string" && store) return store.open(file);
  throw new InputError(`${what} is given by its path, or as a File or Blob.`);
}
