// Prints the adapter survey as JSON for vitest.config.ts, which keeps Dawn out of the test runner's own process.

import { type AdapterSurvey, listAdapters } from "../../server-runner/devices/adapters.ts";

const survey: AdapterSurvey = await listAdapters().catch((error: Error) => ({
  adapters: [],
  missing: [error.message],
}));
console.log(JSON.stringify(survey));
