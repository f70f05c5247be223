// What the runner and the playground may import from this folder. The package does not export it.

export { bytesOf, type Collective, loneRank } from "./distributed/collective.ts";
export { isOnAllRanks, onAllRanks, Ranks, StoppedElsewhere } from "./distributed/ranks.ts";
