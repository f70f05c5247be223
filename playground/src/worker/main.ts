// The playground's worker. Each view keeps its work in a jobs.ts of its own, and the page calls it by name. Only what
// the first screen needs is loaded at once.

import { serve } from "../../../src/browser/internal.ts";
import * as planning from "../train/plan-jobs.ts";

const trainJobs = () => import("../train/jobs.ts");

async function otherJobs() {
  const [preferences, inside, runs, bench] = await Promise.all([
    import("../preferences/jobs.ts"),
    import("../inside/jobs.ts"),
    import("../runs/jobs.ts"),
    import("../bench/jobs.ts"),
  ]);
  return { ...preferences, ...inside, ...runs, ...bench };
}

const chatJobs = () => import("../chat/jobs.ts");
const imageJobs = () => import("../images/jobs.ts");
const dataJobs = () => import("../train/form/data-jobs.ts");
const speechJobs = () => import("../lessons/speech/jobs.ts");

type Loaded<Load extends () => unknown> = Awaited<ReturnType<Load>>;
export type Jobs = typeof planning &
  Loaded<typeof trainJobs> &
  Loaded<typeof otherJobs> &
  Loaded<typeof chatJobs> &
  Loaded<typeof imageJobs> &
  Loaded<typeof dataJobs> &
  Loaded<typeof speechJobs>;

serve(planning, trainJobs, otherJobs, imageJobs, dataJobs, chatJobs, speechJobs);
