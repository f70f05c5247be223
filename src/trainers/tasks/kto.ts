import type { ShownImage } from "../../models/vision.ts";

export interface Labelled {
  readonly prompt: Uint32Array;
  readonly completion: Uint32Array;
  readonly label: boolean;
  readonly images?: readonly ShownImage[];
}
