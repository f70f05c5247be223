// A task's data: the files that it comes from, and its rows once they are open.

import type { DataFile } from "../../data/datasets/attachments.ts";
import type { ModelSource } from "../../hf/model-source.ts";
import type { ByteSource } from "../../io/store.ts";
import type { Rows, Task } from "../../trainers/task.ts";
import type { Work } from "../setup.ts";

/** For fine-tuning it has `rows`, which finds the images that it names. */
export type InputFile = ByteSource & { readonly rows?: DataFile };

export interface Files {
  readonly train: readonly InputFile[];
  readonly validation: readonly InputFile[];
}

export interface Dataset {
  readonly task: Task;
  readonly train: Rows<unknown>;
  readonly validation: Rows<unknown> | undefined;
  /** The most positions in a row. */
  readonly longest: number;
  /** With the template and the stop tokens that the rows use. */
  readonly source: ModelSource;
  readonly notes: readonly string[];
  /** Whether any row has one, in training or in validation. */
  readonly hasImages: boolean;
  readonly dataFiles?: Work["dataFiles"];
}
