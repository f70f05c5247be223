// The flags that say how ranks talk, and when one has stalled.

import { z } from "zod";
import { optionsOf, TYPES } from "../../src/runs/index.ts";

export const DEFAULT_STALL_TIMEOUT = 600;

const option = optionsOf("Several GPUs");

export const RANK_FLAGS = z.object({
  transport: option(
    TYPES.choice(["auto", "local", "mpi"]),
    "auto",
    "How ranks talk. auto is MPI where it is installed",
  ),
  hostfile: option(TYPES.path, undefined, "The hosts on which mpirun starts the ranks"),
  stallTimeout: option(
    TYPES.positive,
    DEFAULT_STALL_TIMEOUT,
    "Seconds without progress after which a rank has stalled, and ends the job",
  ),
});

export type RankSettings = Partial<z.output<typeof RANK_FLAGS>>;
