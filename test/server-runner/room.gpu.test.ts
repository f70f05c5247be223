import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { mockServer, skipMockGpus } from "./devices/mocks.ts";
import { folderWithJob, JOB } from "./long-run.ts";
import { runner } from "./runner-process.ts";

test.skipIf(skipMockGpus)("a run is refused on a GPU that others have filled", async () => {
  mockServer([79]); // GPU N has 79 - N GiB free.
  const folder = folderWithJob();
  expect(await runner(folder, JOB)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/^Error: GPU 0 .* has 0 MiB of memory free, and the run needs \d+ MiB\.\nTry .*\n$/),
  });
  expect(existsSync(join(folder, "runs"))).toBe(false);
});
