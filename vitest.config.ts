// `--mode` names the tier: "ci", "full", or by default the quick one. A test's file name says what it needs:
// `*.gpu.test.ts` an adapter, and test/parity/ also Python. docs/development.md has a table of the projects.

import { execFileSync } from "node:child_process";
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import type {} from "vitest";
import { defineConfig, type TestProjectInlineConfiguration } from "vitest/config";
import type { AdapterSurvey } from "./server-runner/devices/adapters.ts";
import { HANG_MS, TIERS } from "./test/support/tiers.ts";

declare module "vitest" {
  interface ProvidedContext {
    survey: AdapterSurvey;
  }
}

const GPU = "test/**/*.gpu.test.ts";
const KERNELS = "test/kernels/**/*.gpu.test.ts";
const PARITY = "test/parity/**/*.test.ts";

/** Files that start browsers or processes, or that take long for what they add. The quick tier leaves them out. */
const FROM_CI = [
  "test/{docs,drivers,examples,library}/**",
  "test/package/tarball.*",
  "test/models/hybrid.gpu.*",
  "test/browser/{api,bundle,durability,pixels}.*",
  "test/playground/{bench,controls,hand-off,images,inside,interruptions,lessons,offline,preferences-page,runs,speech,train}.test.ts",
  "test/playground/{stage,random-walk}.test.ts",
  "test/playground/rewards.test.ts",
  "test/playground/preferences.gpu.*",
  "test/playground/chat.*",
  "test/server-runner/{devices,distributed}/*.gpu.*",
  "test/server-runner/distributed/{collectives,failures,launch}.*",
  "test/server-runner/{dawn,fine-tuning,hub-token,launched-rank,operations,room,run-command,run-zip}.gpu.*",
  "test/server-runner/{same-losses,serve,speed,survival}.gpu.*",
  "test/{speech,vision}/*.gpu.*",
  "test/{browser,inference,runs}/pretrained*.gpu.*",
  "test/runs/{archive,fit-memory,preferences,quantize}.gpu.*",
  "test/bench/**",
  "test/inference/learner.*",
  "test/profiling/{run-profiler,scratch-step,suite}.*",
  "test/optim/*.gpu.*",
  "test/package/format-1.gpu.*",
  "test/{limits,io/record-limits}.*",
  "test/server-runner/{hub-cache,main,trackers}.test.ts",
  "test/autograd/wide-heads.*",
  "test/kernels/matmul-variants.*",
];

/** Long runs whose parts other tests cover. */
const FROM_FULL = [
  "test/parity/{nemo,real-models}.*",
  "test/playground/toys.gpu.*",
  "test/playground/firefox.*",
  "test/runs/hybrid.gpu.*",
  "test/server-runner/{speech,distributed/two-hosts}.gpu.*",
  "test/browser/{images,remote-data,speech}.*",
];

const root = fileURLToPath(new URL(".", import.meta.url));

// No test uses the developer's own Hugging Face cache or login, or reaches a server on loopback through a proxy.
process.env.HF_HOME = `${root}.cache/huggingface`;
for (const name of ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH"]) delete process.env[name];
process.env.no_proxy = `127.0.0.1,localhost,${process.env.no_proxy || process.env.NO_PROXY || ""}`;

const survey: AdapterSurvey = JSON.parse(
  execFileSync(process.execPath, ["--import", "tsx", "test/support/print-adapters.ts"], { cwd: root }).toString(),
);
const [best] = survey.adapters;
const hasLavapipe = survey.adapters.some(({ selector }) => selector === "lavapipe");

export default defineConfig(({ mode }) => {
  const tier = TIERS.find((name) => name === mode) ?? "quick";

  function project(name: string, include: string[], exclude: string[], env = {}): TestProjectInlineConfiguration {
    return {
      test: {
        name,
        root,
        include,
        exclude: [...exclude, ...(tier === "quick" ? FROM_CI : []), ...(tier === "full" ? [] : FROM_FULL)],
        env: {
          SHADERGRAD_TEST_TIER: tier,
          // On lavapipe the tests' time goes to LLVM, which is three times as quick without its optimizer. Each worker
          // has a core, so more threads would only add waits.
          ...(tier !== "full" && { GALLIVM_PERF: "nopt", LP_NUM_THREADS: "0" }),
          ...env,
        },
        provide: { survey },
        pool: "forks", // Dawn aborts the process when it is used from a worker thread.
        testTimeout: HANG_MS,
        hookTimeout: HANG_MS,
        expect: { poll: { timeout: HANG_MS } },
      },
    };
  }

  const withBoundsChecks = ({ test }: TestProjectInlineConfiguration): TestProjectInlineConfiguration => ({
    test: { ...test, setupFiles: tier === "quick" ? [] : ["test/support/bounds.ts"] },
  });

  /** The kernels that a GPU takes by default. Short of the full tier, the other variants are left to "kernels". */
  function withGpuKernels(name: string, inCi: string[], env = {}): TestProjectInlineConfiguration {
    const all = [KERNELS, "test/parity/{llama,families,trl,conformer,vision}.test.ts"];
    const files = tier === "full" ? all : [...inCi, "test/parity/llama.test.ts"];
    const defaultsOnly = tier === "full" ? {} : { SHADERGRAD_TEST_TIER: "quick" };
    return project(name, files, [], { SHADERGRAD_KERNELS: "gpu", ...defaultsOnly, ...env });
  }

  const others = new Set(
    survey.adapters.flatMap(({ selector }) => (selector && selector !== best.selector ? selector : [])),
  );
  const projects = [
    project("unit", ["test/**/*.test.ts"], [GPU, PARITY]),
    best && [withBoundsChecks(project("kernels", [KERNELS], [])), project("gpu", [GPU], [KERNELS, PARITY])],
    tier !== "quick" && [
      project("parity", [PARITY], []),
      best?.kind === "software" &&
        withBoundsChecks(
          withGpuKernels("gpu-kernels", [
            "test/kernels/!(matmul-variants|frozen-weights|encoder|lstm|tdt).gpu.test.ts",
          ]),
        ),
      // A subgroup of lavapipe's is as wide as its vectors. Shaders then take longer to compile.
      hasLavapipe &&
        withGpuKernels("gpu-kernels-32", ["test/kernels/{attention,attention-decode,layers,sample}.gpu.test.ts"], {
          SHADERGRAD_ADAPTER: "lavapipe",
          LP_NATIVE_VECTOR_WIDTH: "1024",
        }),
    ],
    tier === "full" &&
      [...others].map((name) => project(`kernels-${name}`, [KERNELS], [], { SHADERGRAD_ADAPTER: name })),
  ];
  return {
    test: {
      globalSetup: "test/support/setup.ts",
      maxWorkers: Math.min(8, availableParallelism()),
      projects: projects.flat().filter((each) => typeof each === "object"),
    },
  };
});
