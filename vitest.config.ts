// A test's file name says what it needs. `*.gpu.test.ts` runs on the best adapter, and under test/kernels/ on every
// adapter, since a kernel can be right on one and wrong on another. test/parity/ also needs Python.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import type {} from "vitest";
import { defineConfig, type TestProjectInlineConfiguration } from "vitest/config";
import type { AdapterSurvey } from "./server-runner/adapters.ts";

declare module "vitest" {
  interface ProvidedContext {
    survey: AdapterSurvey;
  }
}

const GPU = "test/**/*.gpu.test.ts";
const KERNELS = "test/kernels/**/*.gpu.test.ts";
const PARITY = "test/parity/**/*.test.ts";

/** A large shader takes seconds to compile on a software adapter. */
const TIMEOUT_MS = 400_000;

const root = fileURLToPath(new URL(".", import.meta.url));
const survey: AdapterSurvey = JSON.parse(
  execFileSync(process.execPath, ["--import", "tsx", "test/support/print-adapters.ts"], { cwd: root }).toString(),
);

function project(name: string, include: string, exclude: string[], adapter?: string): TestProjectInlineConfiguration {
  return {
    test: {
      name,
      root,
      include: [include],
      exclude,
      env: adapter === undefined ? {} : { SHADERGRAD_ADAPTER: adapter },
      provide: { survey },
      pool: "forks", // Dawn aborts the process when it is used from a worker thread.
      testTimeout: TIMEOUT_MS,
      hookTimeout: TIMEOUT_MS,
    },
  };
}

// Graphics cards have no selector, and share one project. For what is absent, test/machine.test.ts skips or fails.
const selectors = new Set(survey.adapters.map(({ selector }) => selector));

export default defineConfig({
  test: {
    globalSetup: "test/support/setup.ts",
    maxWorkers: 2, // A software adapter already spreads its work over the cores.
    projects: [
      project("unit", "test/**/*.test.ts", [GPU, PARITY]),
      ...(survey.adapters.length > 0 ? [project("gpu", GPU, [KERNELS, PARITY])] : []),
      ...[...selectors].map((selector) => project(`kernels-${selector ?? "gpu"}`, KERNELS, [], selector ?? "")),
      project("parity", PARITY, []),
    ],
  },
});
