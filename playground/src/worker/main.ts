// The playground's worker. Each view keeps its work in a jobs.ts of its own, and the page calls it by name.

import { readFolder, serve } from "../../../src/browser/internal.ts";
import * as inside from "../inside/jobs.ts";
import * as preferences from "../preferences/jobs.ts";
import * as runs from "../runs/jobs.ts";
import * as training from "../train/jobs.ts";

export const jobs = { readFolder, ...training, ...preferences, ...inside, ...runs };

serve(jobs);
