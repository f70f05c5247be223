// The worker's entry point.

import * as jobs from "./jobs.ts";
import { serve } from "./service.ts";

serve(jobs);
